// Every task of a log: its lifecycle, and whether the host's clock went back.

const MAX_LISTED_TASKS = 20;

/**
 * Neither name can hold a NUL.
 * @param {JsonObject} record
 */
function taskId(record) {
  return `${record.tenant}\0${record.task}`;
}

class TaskTable {
  /** @type {Map<string, TaskProgress>} */
  tasks = new Map();
  /** in any record since the clock last went back */
  latestTime = 0n;
  /** @type {{count: number, record: number} | null} */
  backwardTimes = null;

  /** @param {JsonObject} record */
  follow(record) {
    const time = timeOf(record);
    if (time !== null && time > this.latestTime) this.latestTime = time;
    if (record.task === undefined) return;
    const task = this.tasks.get(taskId(record)) ?? new TaskProgress();
    if (task.records === 0) this.tasks.set(taskId(record), task);
    task.follow(record);
    if (time !== null) this.#followTime(task, record, time);
  }

  /**
   * Tasks' times interleave. But a task goes on only once its `running` record is committed, and
   * with it every record before that one.
   * @param {TaskProgress} task @param {JsonObject} record @param {bigint} time
   */
  #followTime(task, record, time) {
    if (task.notBefore !== null && time < task.notBefore) {
      (this.backwardTimes ??= { count: 0, record: record.seq }).count++;
      this.latestTime = time;
    }
    const waited =
      record.type === "transition" && record.state === "running" && record.recovered !== true;
    task.notBefore = waited ? this.latestTime : time;
  }

  /** @param {(task: TaskProgress) => boolean} isListed */
  #list(isListed) {
    const all = [...this.tasks].filter(([, task]) => isListed(task));
    const newest = all.sort(([, a], [, b]) => b.lastSeq - a.lastSeq).slice(0, MAX_LISTED_TASKS);
    const tasks = newest.map(([id, { state }]) => {
      const [tenant, task] = id.split("\0");
      return { tenant, task, state };
    });
    return { count: all.length, tasks };
  }

  members() {
    return {
      tasks: this.tasks.size,
      unfinished: this.#list(({ state }) => !["none", "destroyed", "quarantined"].includes(state)),
      quarantined: this.#list((task) => task.state === "quarantined"),
      weakened: this.#list((task) => task.isWeakened),
      ...(this.backwardTimes && { backward_times: this.backwardTimes }),
    };
  }
}

/** Each tenant's records are numbered from 0, so that a missing one shows. */
class TenantNumbers {
  /** @type {Map<string, {next: number, lastSeq: number}>} */
  tenants = new Map();

  /** @param {JsonObject} record @param {number} archived a number may jump up to this record */
  follow(record, archived) {
    const { seq, tenant_seq: number } = record;
    if (number === undefined) return;
    const tenant = tenantOf(record);
    const { next, lastSeq } = this.tenants.get(tenant) ?? { next: 0, lastSeq: 0 };
    if (lastSeq < archived ? number < next : number !== next)
      throw new Damage(
        "tenant_seq",
        seq,
        `its "tenant_seq" is ${number}, but tenant ${tenant} ` +
          `has ${counted(next, "numbered record")} before it`,
      );
    this.tenants.set(tenant, { next: number + 1, lastSeq: seq });
  }
}
