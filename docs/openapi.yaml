openapi: 3.1.0
info:
  title: sealcell
  version: "1"
  description: |-
    Runs commands in sandboxes, and keeps a signed record of each. reference/service.md, cells.md and
    pausing.md have the rules and quotas. A tenant's tasks and cells share one set of ids.
    Later releases may add members to any reply, and codes to any error. A stream that breaks off lacks
    its last chunk, so HTTP/1.1 clients report an error.

    | Cap | Value | Past it |
    |---|---|---|
    | A request's head | 32 KiB, 200 fields | 431 |
    | A body that is not streamed | 16 MiB, 200,000 JSON values | 413 |
    | An idle connection | 120 s | Closed |
    | Requests pipelined behind one that waits | 128 KiB | Closed after that reply |
    | Connections | `connections` | The oldest that serves no tenant is closed |
    | A tenant's requests in progress | Half of `connections`; the last quarter is for tenants with none | 429 |
    | A tenant's waiting bodies | 256 MiB | 429 |
    | A tenant's concurrent fetches of stored data | 64 | 429 |
    | A tenant's concurrent exports, diffs and files of checkpoints | 4, which leave 16 MiB of disk free | The next waits; 503 without room |
    | A cell's unread lists of commands | 64 MiB | 429 |
    | A cell's open streams, once it ends | 5 s to finish; 1 s if nobody reads | Cut |
    | A cell's file changes in progress | 256 | 429 |
    | A cell's records that wait for the log | 1,000 | 429, except for a command's first SIGKILL |
    | A path in a cell; the depth of a listing | 4,095 bytes; 256 folders | Refused |
    | Unpacking an archive in a cell | 256 MiB of memory, 600 s of CPU | Refused |
    | The reply of a server in a cell | 30 s to connect; a head as above; eight 1xx replies | 502 |
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://localhost
    description: The Unix socket of --socket, or the port of --listen
security:
  - token: []
  - {}

paths:
  /v1/tasks:
    post:
      operationId: submitTask
      summary: Run a task
      description: >-
        The same task_id with the same body and parameters never runs twice, and gets the first result while
        that is kept, or else 409. A retry of a finished task waits in the queue, but getTask does not.
        Hanging up on a request that waits cancels its task. If a drain leaves the task for the next start,
        whoever waits for it gets 503. A queued task gets 202 only once its request is stored, and 503 if that
        would leave under 4 MiB free (16 MiB for a request over 64 KiB).
      parameters:
        - $ref: "#/components/parameters/policy"
        - $ref: "#/components/parameters/workspace"
        - {name: wait, in: query, schema: {type: boolean, default: true}}
      requestBody: {$ref: "#/components/requestBodies/Task"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        "202":
          description: With wait=false, the task is accepted
          headers:
            Location: {required: true, schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Unfinished"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}
    get:
      operationId: listTasks
      summary: List the tasks that are queued or running
      parameters: [$ref: "#/components/parameters/label"]
      responses:
        "200":
          description: The oldest comes first
          content:
            application/json:
              schema:
                type: object
                required: [tasks]
                properties:
                  tasks: {type: array, items: {$ref: "#/components/schemas/Unfinished"}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getTask
      summary: Get a task's state, or its result
      parameters:
        - {name: wait, in: query, schema: {type: boolean, default: false}}
      responses:
        "200": {$ref: "#/components/responses/TaskStatus"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}/cancel:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: cancelTask
      summary: End a task, and wait for its result
      responses:
        "200": {$ref: "#/components/responses/TaskStatus"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}/stdout:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/offset"]
    get:
      operationId: followStdout
      summary: Stream a task's stdout until it ends
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}/stderr:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/offset"]
    get:
      operationId: followStderr
      summary: Stream a task's stderr until it ends
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}/artifacts/{path}:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/path"]
    get:
      operationId: getArtifact
      summary: Get an artifact of a task or a cell that has ended
      description: For a link, it gives the artifact that the link points to.
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/tasks/{id}/receipt:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getReceipt
      summary: Get the receipt of a task or a cell that has ended
      responses:
        "200":
          description: A file for `sealcell audit verify --receipt`; see verifying.md
          content:
            application/json:
              schema:
                type: object
                required: [format, checkpoint, records]
                properties:
                  format: {const: sealcell-receipt}
                  checkpoint: {type: string}
                  records: {type: array, items: {type: object}}
                additionalProperties: true
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells:
    post:
      operationId: openCell
      summary: Open a sandbox that lasts for many commands
      parameters:
        - $ref: "#/components/parameters/policy"
        - $ref: "#/components/parameters/workspace"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CellRequest"}
      responses:
        "201":
          description: The cell is ready
          headers:
            Location: {required: true, schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Cell"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}
    get:
      operationId: listCells
      summary: List the cells that are open or paused
      parameters: [$ref: "#/components/parameters/label"]
      responses:
        "200":
          description: The open ones come first, oldest first, and then the paused ones by id
          content:
            application/json:
              schema:
                type: object
                required: [cells]
                properties:
                  cells: {type: array, items: {$ref: "#/components/schemas/AnyCell"}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getCell
      summary: Describe a cell, or get its result once it has ended
      description: >-
        A cell that was resumed gives the result of its last sandbox, and after `keep_results` what the log
        has of that. If clients were waiting for commands when the cell ended, the result has the output
        so far of the oldest of those commands.
      responses:
        "200":
          description: Its state tells which this is
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/AnyCell"
                  - $ref: "#/components/schemas/Result"
                  - $ref: "#/components/schemas/ResultFromLog"
                  - $ref: "#/components/schemas/NeverBegan"
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refused"}
    delete:
      operationId: closeCell
      summary: Destroy a cell, and get its result with the cleanup proof
      description: >-
        The files of a paused cell are removed. For an id that is no open or paused cell's, it destroys
        nothing and gives what is known of that id.
      responses:
        "200":
          description: Its state tells which this is
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/RemovedCell"
                  - $ref: "#/components/schemas/Result"
                  - $ref: "#/components/schemas/ResultFromLog"
                  - $ref: "#/components/schemas/NeverBegan"
        "409": {$ref: "#/components/responses/Conflict"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        "500": {$ref: "#/components/responses/NotSaved"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/exec:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: runInCell
      summary: Run a command in a cell
      description: >-
        The same task_id with the same body joins the command, or gets its result. Hanging up on a request
        that waits ends the command, and leaves the cell open. If the cell ends or is paused first, the reply
        is 410 `cell_ended` or 409 `cell_paused`.
      parameters:
        - {name: wait, in: query, schema: {type: boolean, default: true}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandRequest"}
      responses:
        "200":
          description: The command has ended
          content:
            application/json:
              schema: {$ref: "#/components/schemas/CommandResult"}
        "202":
          description: With wait=false, the command has started, or has failed to
          headers:
            Location: {required: true, schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/CommandStatus"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: listCommands
      summary: List a cell's running commands, and the ended ones that it keeps
      parameters: [$ref: "#/components/parameters/label"]
      responses:
        "200":
          description: The oldest comes first
          content:
            application/json:
              schema:
                type: object
                required: [execs]
                properties:
                  execs: {type: array, items: {$ref: "#/components/schemas/CommandStatus"}}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    get:
      operationId: getCommand
      summary: Get a command's status, or its result once it has ended
      description: >-
        If the cell ends during the wait, the result has the reason `cancelled`, no exit code and the output
        so far. A command that the cell has forgotten gives 410 if it had a task_id, and otherwise 404.
      parameters:
        - {name: wait, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: It is the result if its state is `ended`
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/CommandStatus"
                  - $ref: "#/components/schemas/CommandResult"
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}/stdout:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    get:
      operationId: followCommandStdout
      summary: Stream a command's stdout until it ends
      parameters: [$ref: "#/components/parameters/commandOffset"]
      responses:
        "200": {$ref: "#/components/responses/CommandOutput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}/stderr:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    get:
      operationId: followCommandStderr
      summary: Stream a command's stderr until it ends
      parameters: [$ref: "#/components/parameters/commandOffset"]
      responses:
        "200": {$ref: "#/components/responses/CommandOutput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}/stdin:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    post:
      operationId: sendCommandInput
      summary: Add to the stdin of a command that has keep_stdin or a terminal
      description: >-
        It takes up to 16 MiB. Requests are delivered in order, even if the client hangs up once they are
        recorded. The reply waits for a command that reads slowly, and is 409 `input_closed` if stdin closes
        first. For a terminal, send \r for Enter and \x03 for Ctrl-C. Like signal and resize, this gives 409
        `not_running` for a command that is not running.
      parameters:
        - name: close
          in: query
          description: Ends the input after these bytes. On a terminal, it types Ctrl-D.
          schema: {type: boolean, default: false}
      requestBody:
        content:
          application/octet-stream: {}
      responses:
        "200":
          description: The bytes are in the sandbox. They are recorded, unless they are a key for a terminal.
          content:
            application/json:
              schema:
                type: object
                required: [input, size]
                properties:
                  input: {type: integer, description: Its number in the `exec_input` record}
                  size: {type: integer}
                  salt: {type: string, description: "Of that record's digest, if it is salted"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}/signal:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    post:
      operationId: signalCommand
      summary: Signal a command's session
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Signal"}
      responses:
        "200":
          description: The signal is on its way. This gives its number.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Signal"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/execs/{exec}/resize:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/exec"]
    post:
      operationId: resizeTerminal
      summary: Resize a command's terminal
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TerminalSize"}
      responses:
        "200":
          description: Input that is sent after this finds the new size
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TerminalSize"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/extend:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: extendCell
      summary: Keep a cell for some time from now, up to the policy's wall limit
      description: >-
        The cell's wall limit moves if it must, so a cell with a short wall_time_seconds lasts while its
        client keeps extending it. A time past the policy's `wall`, counted from the cell's start, gets 403
        and changes nothing. The cell also does not end idle meanwhile, for up to the tenant's `cell_idle`. A
        draining service refuses this.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [seconds]
              properties:
                seconds: {type: number, minimum: 0.001}
                may_shorten: {type: boolean, default: false, description: "It ends then, even if it had longer"}
      responses:
        "200":
          description: Its times and limits as they are now
          content:
            application/json:
              schema:
                type: object
                required: [started_at, ends_at, held_until, limits]
                properties:
                  started_at: {type: string, format: date-time}
                  ends_at: {type: [string, "null"], format: date-time, description: When it reaches its wall limit}
                  held_until: {type: string, format: date-time, description: An extension keeps it from ending idle until then}
                  limits: {type: object, additionalProperties: {type: integer}}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/pause:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: pauseCell
      summary: Keep a cell's files, and end its sandbox and all its processes
      description: >-
        If the files cannot be saved, the cell goes on running. A paused cell is only described. Calls that
        need its sandbox, even those already waiting, then get 409 `cell_paused`.
      responses:
        "200":
          description: The files are on the disk
          content:
            application/json:
              schema: {$ref: "#/components/schemas/PausedCell"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Full"}
        "500": {$ref: "#/components/responses/NotSaved"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/resume:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: resumeCell
      summary: Start a new sandbox with a paused cell's files
      description: >-
        If that fails, the cell stays paused. A running cell is only described, so overlapping resumes make
        one sandbox. A limit or `cell_idle` that was lowered during the pause applies. The reply is
        `unknown_policy` if the cell's policy was removed, `time_used_up` if its `wall` or `cpu` is spent, and
        `not_kept` if its named workspace is gone.
      parameters: [$ref: "#/components/parameters/newPolicy"]
      requestBody: {$ref: "#/components/requestBodies/CellChanges"}
      responses:
        "200":
          description: The cell is ready
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Cell"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        "429": {$ref: "#/components/responses/Full"}
        "500": {$ref: "#/components/responses/NotSaved"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/fork:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: forkCell
      summary: Make new cells with the files of a running or a paused one, which stays as it is
      description: A fork inherits `auto_pause`, has no used task_ids, and gets an unnamed copy of a named workspace.
      parameters:
        - {name: count, in: query, schema: {type: integer, minimum: 1, maximum: 64, default: 1}}
        - {name: paused, in: query, description: The forks are not started, schema: {type: boolean, default: false}}
        - $ref: "#/components/parameters/newPolicy"
      requestBody: {$ref: "#/components/requestBodies/CellChanges"}
      responses:
        "201":
          description: The forks exist. One that could not start is paused, and has an `error`.
          content:
            application/json:
              schema:
                type: object
                required: [cells]
                properties:
                  cells: {type: array, items: {$ref: "#/components/schemas/AnyCell"}}
                  saved: {$ref: "#/components/schemas/KeptFiles"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        "500": {$ref: "#/components/responses/NotSaved"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/export:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: exportCell
      summary: Get a folder of a paused cell as a tar
      parameters:
        - {name: folder, in: query, schema: {enum: [workspace, tmp], default: workspace}}
      responses:
        "200":
          description: It keeps links, holes and modes
          content:
            application/x-tar: {}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "500": {$ref: "#/components/responses/NotSaved"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/checkpoint:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: checkpointCell
      summary: Save a cell's named workspace, and leave the cell open
      description: >-
        Checkpoints are made one at a time. Commands keep running, so a file that is being written may be
        saved in part. After a failure, the cell still has its files.
      responses:
        "200":
          description: The checkpoint is on the disk
          content:
            application/json:
              schema:
                type: object
                required: [name, checkpoint, sha256]
                properties:
                  name: {type: string}
                  checkpoint: {type: integer}
                  sha256: {$ref: "#/components/schemas/Sha256"}
                  skipped: {type: array, items: {type: object}}
                  skipped_unlisted: {type: integer}
        "403": {$ref: "#/components/responses/Forbidden"}
        "500":
          description: "`checkpoint_failed` or `workspace_fenced`. The cell is still open."
          content:
            application/json:
              schema: {type: object, required: [error], properties: {error: {$ref: "#/components/schemas/Error"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/files:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: listFiles
      summary: List a folder of a cell
      description: With `depth`, it descends through no link, and each `name` is a path from the folder.
      parameters:
        - {name: path, in: query, schema: {type: string, default: "."}}
        - {name: depth, in: query, schema: {type: integer, minimum: 1, default: 1}}
        - {name: details, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: Up to 10,000 entries, and 4 MiB of names and details
          content:
            application/json:
              schema:
                type: object
                required: [truncated, files]
                properties:
                  truncated: {type: boolean}
                  files: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/files/{path}:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/path"]
    get:
      operationId: readFile
      summary: Read a file of a cell. If it changes meanwhile, the reply is cut short.
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}
    put:
      operationId: writeFile
      summary: Write a file of any size, whole or not at all, and make the folders above it
      description: Without `mode`, an old file keeps its mode and a new one gets 644.
      parameters:
        - {name: mode, in: query, description: Octal, schema: {type: string, pattern: "^0?[0-7]{1,3}$"}}
      requestBody:
        content:
          application/octet-stream: {}
      responses:
        "200":
          description: It is written
          content:
            application/json:
              schema:
                type: object
                required: [path, size, sha256]
                properties:
                  path: {$ref: "#/components/schemas/Bytes"}
                  size: {type: integer}
                  sha256: {$ref: "#/components/schemas/Sha256"}
                  mode: {type: string}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}
    delete:
      operationId: deleteFile
      summary: Delete a file, a link or an empty folder; with `recursive`, any folder
      description: It enters no link or mount.
      parameters:
        - {name: recursive, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: It is gone
          content:
            application/json:
              schema:
                type: object
                required: [path, recursive]
                properties:
                  path: {$ref: "#/components/schemas/Bytes"}
                  recursive: {type: boolean}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/stat:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: statFile
      summary: Describe a path; with `follow`, what a link there leads to
      parameters:
        - {name: path, in: query, schema: {type: string, default: "."}}
        - {name: follow, in: query, schema: {type: boolean, default: false}}
        - {name: details, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: Its entry
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Entry"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/watch:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: watchFolder
      summary: Stream the changes in a folder
      description: |-
        Each line has a `type`, and a `path` from the watched folder, which is itself `.`. With `details`, it also has
        the `entry` of a path that still exists. Every change after the first line, `{"type":"ready"}`, is reported.

        - `create`: it was made, or moved here. All that is in a new folder is reported, so an event may come twice.
        - `write`: its content changed. Quick writes may be one event.
        - `chmod`: its mode, owner, times or attributes changed.
        - `rename`, `remove`: it was moved away, or deleted. Nothing follows either for `.`.

        A PUT shows as `create`, `chmod` and `write` for a new file, and as `write` for an old one. A recursive watch
        follows no link, and skips folders that the task cannot list. Writes through a shared mapping are not seen, nor
        are the host's changes in a guest.

        A watch that would lose events (past about 40,000 unread) ends with an `error` line with the code `full`. List
        the folder, and watch again. A drain ends a watch with `draining`.
      parameters:
        - {name: path, in: query, schema: {type: string, default: "."}}
        - {name: recursive, in: query, schema: {type: boolean, default: false}}
        - {name: details, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: A line of JSON for each event
          content:
            application/x-ndjson:
              schema: {type: string}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        "429": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/mkdir:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: makeFolder
      summary: Make a folder and those above it, unless it exists
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: It exists
          content:
            application/json:
              schema:
                type: object
                required: [path]
                properties:
                  path: {$ref: "#/components/schemas/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/move:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: moveFile
      summary: Rename a file, link or folder, and make the folders above it
      description: >-
        It replaces a file or an empty folder at `to`. Between mounts, it copies the source and then removes
        it. Modes and times are kept, hard links become copies, and holes become zeros. Nothing moves if the
        source changes meanwhile, or holds a pipe, socket, device, mount or read-only folder. If part of the
        source cannot be removed, the copy stays whole and the error says so.
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}}
        - {name: to, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: It is moved
          content:
            application/json:
              schema:
                type: object
                required: [path, to]
                properties:
                  path: {$ref: "#/components/schemas/Bytes"}
                  to: {$ref: "#/components/schemas/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/archive:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: packFolder
      summary: Get a folder's members as a tar. If one fails or changes, the reply may be cut short.
      description: >-
        It has files, folders and links in sorted order, with modes and times, and omits pipes, sockets and
        devices. Hard links become copies, and holes become zeros. A failure after the first 256 KiB cuts the
        reply short.
      parameters:
        - {name: path, in: query, schema: {type: string, default: "."}}
      responses:
        "200":
          description: A POSIX pax archive
          content:
            application/x-tar: {}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}
    put:
      operationId: unpackFolder
      summary: Unpack a tar into a folder. It may be compressed with gzip, xz, zstd or bzip2.
      description: |-
        It needs Linux 5.19. The folder is made if it is missing. Members move into place only when the archive is whole and recorded.

        - An existing folder is merged, and keeps its mode. An existing file or link is replaced.
        - The archive is refused if it has an absolute path, `..`, a path through a link or a device, or if it has a
          folder where a file or link exists, or the reverse.
        - Links are made as they are, and never followed. Pipes are counted in `skipped`.
        - Files keep their mode and time, and folders their mode. Set-id bits are dropped, the task owns everything,
          and the owner can always read.
      parameters:
        - {name: path, in: query, schema: {type: string, default: "."}}
      requestBody:
        content:
          application/x-tar: {}
      responses:
        "200":
          description: It is unpacked. `size` and `sha256` are those of the body.
          content:
            application/json:
              schema:
                type: object
                required: [path, size, sha256, files, bytes, skipped]
                properties:
                  path: {$ref: "#/components/schemas/Bytes"}
                  size: {type: integer}
                  sha256: {$ref: "#/components/schemas/Sha256"}
                  files: {type: integer}
                  bytes: {type: integer}
                  skipped: {type: integer}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "422": {$ref: "#/components/responses/Unprocessable"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cells/{id}/ports/{port}/{path}:
    parameters:
      - $ref: "#/components/parameters/id"
      - name: port
        in: path
        required: true
        description: One that the policy's `listen` names
        schema: {type: integer, minimum: 1, maximum: 65535}
      - name: path
        in: path
        required: true
        description: It may be empty. The server gets it, and any query, without decoding.
        schema: {type: string}
      - name: Sealcell-Port-Authorization
        in: header
        description: The server gets this as `Authorization`. It never gets the tenant's token.
        schema: {type: string}
    get: &port
      operationId: getPort
      summary: Send a request to a server in a cell
      description: |-
        Any method but CONNECT, or a WebSocket's handshake; other upgrades go on as ordinary requests. Bodies of any
        size are streamed both ways, unchanged. A reply with the header `Sealcell-Port` is the server's, and may have
        any status and content. The errors below are the service's own: `widens_policy` if the policy has no `listen`
        line for the port or the cell has no network, `port_unreachable` if nothing listens yet, and `bad_reply` for a
        missing, malformed or ambiguous reply.

        The server gets each request as HTTP/1.1 on a connection of its own:

        - `Host` is `localhost:PORT`, and an `Origin` that is the API's becomes `http://localhost:PORT`.
        - `X-Forwarded-Prefix` is `/v1/cells/ID/ports/PORT`.
        - The client's `Authorization`, `Forwarded`, `X-Forwarded-*`, `X-Real-IP`, hop-by-hop fields and trailers are
          dropped. A request that repeats its token in the target or another field gets 400. Bodies are not searched.

        In the server's reply:

        - `Location` and `Content-Location` become paths under the cell's ports. One for another host is renamed
          `Sealcell-Outside-Location` or `Sealcell-Outside-Content-Location`. Do not send your token there.
        - `Set-Cookie` loses its `Domain`, and its `Path` is put under the port.
        - `Cache-Control` is `no-store`. `Content-Security-Policy` gains `sandbox`, without `allow-same-origin`.
        - Trailers, 1xx replies and fields that act on the whole origin or on a proxy are dropped, such as `Refresh`,
          `Alt-Svc`, `Strict-Transport-Security`, `Clear-Site-Data` and `X-Accel-Redirect`.

        A connection has no time limit. It is cut when:

        - the client closes its sending half, sends an unmasked WebSocket frame, reads nothing for `client_timeout`, or
          is unreachable over TCP for about 3 minutes;
        - the server's reply breaks off, or the cell ends or is paused;
        - a reload removes the token (401 if the reply had not begun), or the service has been draining for 2 s.
      responses:
        "101": {description: The server has accepted a WebSocket}
        "200":
          description: The server's reply
          headers:
            Sealcell-Port: {required: true, schema: {type: integer}}
          content:
            "*/*": {}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Full"}
        "502": {$ref: "#/components/responses/BadGateway"}
        default: {$ref: "#/components/responses/Refused"}
    head: {<<: *port, operationId: headPort}
    post: {<<: *port, operationId: postPort}
    put: {<<: *port, operationId: putPort}
    patch: {<<: *port, operationId: patchPort}
    delete: {<<: *port, operationId: deletePort}
    options: {<<: *port, operationId: optionsPort}
    trace: {<<: *port, operationId: tracePort}

  /v1/workspaces:
    get:
      operationId: listWorkspaces
      summary: List the tenant's named workspaces
      responses:
        "200":
          description: Each with its newest checkpoint
          content:
            application/json:
              schema:
                type: object
                required: [workspaces]
                properties:
                  workspaces:
                    type: array
                    items:
                      type: object
                      required: [name, checkpoint, bytes, expires]
                      properties:
                        name: {type: string}
                        checkpoint: {type: integer}
                        bytes: {type: integer}
                        expires: {type: [string, "null"]}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    delete:
      operationId: removeWorkspace
      summary: Remove a workspace and all its checkpoints
      responses:
        "200":
          description: It is gone
          content:
            application/json:
              schema:
                type: object
                required: [removed]
                properties:
                  removed: {type: string}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/checkpoints:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: listCheckpoints
      summary: List a workspace's checkpoints
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                required: [name, seed, checkpoints]
                properties:
                  name: {type: string}
                  seed:
                    oneOf: [{$ref: "#/components/schemas/Checkpoint"}, {type: "null"}]
                  checkpoints: {type: array, items: {$ref: "#/components/schemas/Checkpoint"}}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/diff:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: diffWorkspace
      summary: Get the changes between two checkpoints, as a patch for git
      parameters:
        - name: from
          in: query
          description: The checkpoint before `to` unless given. 0 is the seed.
          schema: {type: integer, minimum: 0}
        - name: to
          in: query
          description: The newest unless given
          schema: {type: integer, minimum: 0}
        - name: include_ignored
          in: query
          description: Also cover the files that git ignores
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: The patch, of up to 64 MiB, and what it leaves out
          content:
            application/json:
              schema:
                type: object
                required: [name, from, to, patch, changes, omitted]
                properties:
                  name: {type: string}
                  from: {type: integer}
                  to: {type: integer}
                  patch: {type: [string, object], description: "Text, or {base64} where it is not UTF-8"}
                  changes:
                    type: array
                    items:
                      type: object
                      properties:
                        path: {type: [string, object]}
                        change: {enum: [added, modified, deleted]}
                        in_patch: {type: boolean}
                  omitted:
                    type: array
                    items:
                      type: object
                      properties:
                        path: {type: [string, object]}
                        reason: {enum: [ignored, git, too_large, empty_folder, mode, hard_link]}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/export:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: exportWorkspace
      summary: Download a checkpoint's files
      description: The reply takes room in the state folder until it is sent.
      parameters:
        - name: checkpoint
          in: query
          description: The newest unless given. 0 is the seed.
          schema: {type: integer, minimum: 0}
      responses:
        "200":
          description: A pax archive that keeps links, modes and times, and holes in GNU's sparse format
          content:
            application/x-tar: {}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/files/{path}:
    parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/path"]
    get:
      operationId: readWorkspaceFile
      summary: Download one regular file of a checkpoint
      parameters:
        - name: checkpoint
          in: query
          description: The newest unless given. 0 is the seed.
          schema: {type: integer, minimum: 0}
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/restore:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: restoreWorkspace
      summary: Roll back, by making a new checkpoint from an earlier one
      parameters:
        - name: checkpoint
          in: query
          required: true
          description: The one to copy. 0 is the seed.
          schema: {type: integer, minimum: 0}
      responses:
        "200":
          description: The new checkpoint
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Checkpoint"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/workspaces/{id}/prune:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: pruneWorkspace
      summary: Remove old checkpoints, but never the seed or the newest
      parameters:
        - name: keep
          in: query
          description: How many of the newest to keep. With neither parameter, 100 and the last day stay.
          schema: {type: integer, minimum: 1}
        - name: older_than
          in: query
          description: Remove only those older than this, such as `12h` or `7d`
          schema: {type: string}
      responses:
        "200":
          description: What was removed, and the room that the rest take
          content:
            application/json:
              schema:
                type: object
                required: [name, removed, freed_bytes, stored_bytes]
                properties:
                  name: {type: string}
                  removed: {type: array, items: {type: integer}}
                  freed_bytes: {type: integer}
                  stored_bytes: {type: integer}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/audit/export:
    get:
      operationId: getAuditExport
      summary: Get the tenant's whole part of the audit log
      description: >-
        Each export adds a record to the log. A tenant may make 6 a minute, and 2 at once. The file omits archives.
        It is built on the state folder's disk, and refused if that would leave under 64 MiB.
      responses:
        "200":
          description: A file for `sealcell audit verify --tenant-export`; see verifying.md
          content:
            application/jsonl: {}
        default: {$ref: "#/components/responses/Refused"}

  /v1/audit/tasks:
    get:
      operationId: listPastTasks
      summary: List the tenant's tasks and cells that the audit log has, the newest first
      description: A tenant may fetch 300 pages a minute.
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - name: before
          in: query
          description: The `next` of the previous page
          schema: {type: integer, minimum: 0}
      responses:
        "200":
          description: One page, which is shorter than `limit` if its records are over 4 MiB
          content:
            application/json:
              schema:
                type: object
                required: [tasks, next, archived]
                properties:
                  tasks:
                    type: array
                    items:
                      type: object
                      description: >-
                        Also `backend`, `policy` and `caller`; and where they apply `command` or `command_digest`,
                        `labels`, `cell`, `reason`, `exit_code` and `signal`. See audit-format.md.
                      required: [task_id, time, state]
                      properties:
                        task_id: {type: string}
                        time: {type: string, format: date-time}
                        state: {type: string}
                        erased: {const: true}
                      additionalProperties: true
                  next: {type: [integer, "null"], description: Null on the last page}
                  archived: {type: boolean, description: "The log has archives, whose tasks are not listed"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/usage:
    get:
      operationId: getUsage
      summary: Sum what the tenant's ended tasks and cells have used
      description: The audit log keeps each one's `usage` permanently.
      responses:
        "200":
          description: The sums since the service started
          content:
            application/json:
              schema:
                type: object
                required: [tenant, since, tasks, cells, commands, wall_time_ms, cpu_time_ms, output_bytes]
                properties:
                  tenant: {type: string}
                  since: {type: string, format: date-time}
                  tasks: {type: integer}
                  cells: {type: integer}
                  commands: {type: integer}
                  wall_time_ms: {type: integer}
                  cpu_time_ms: {type: integer}
                  output_bytes: {type: integer}
        default: {$ref: "#/components/responses/Refused"}

  /metrics:
    get:
      operationId: getMetrics
      summary: Get a tenant's own metrics, or everybody's with the metrics token
      responses:
        "200":
          description: Prometheus's text format
          content:
            text/plain: {}
        default: {$ref: "#/components/responses/Refused"}

  /healthz:
    get:
      operationId: getHealth
      summary: Ask whether the service takes work and can record it
      description: >-
        It gives 503 during a drain, and while tasks cannot be recorded. That is when the state folder is
        read-only or has under 2 MiB free, the log's newest checkpoint is damaged, its key is missing, a sync
        fails, or the log does not answer within 4 s. The service's stderr names the cause. The check adds no
        record, runs at most once a second, and passes again once the cause has gone.
      security: []
      responses:
        "200":
          description: It does
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: {const: ok}
        default: {$ref: "#/components/responses/Refused"}

  /livez:
    get:
      operationId: getLiveness
      summary: Ask whether the service answers at all
      security: []
      responses:
        "200": {$ref: "#/paths/~1healthz/get/responses/200"}
        default: {$ref: "#/components/responses/Refused"}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: Needed whenever the service has a configuration file

  parameters:
    id: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}
    exec: {name: exec, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}
    commandOffset:
      name: offset
      in: query
      description: The bytes to skip. The default is to start at the oldest byte that is kept. An earlier offset gets 410.
      schema: {type: integer, minimum: 0}
    path:
      name: path
      in: path
      required: true
      description: >-
        Relative to the workspace; in a cell, also absolute or under `~`. Its slashes may be sent as they are, or
        as %2F. A folder called `~` is `.%2F~`. A link at the last name is not followed by delete, move or stat.
      schema: {type: string}
    label:
      name: label
      in: query
      description: KEY=VALUE, or KEY for any value. Repeat it to require several, as in label=user=42&label=project.
      schema: {type: array, items: {type: string}}
    policy:
      name: policy
      in: query
      description: One of the tenant's policies. The default is the one named `default`, or its only one.
      schema: {type: string}
    newPolicy:
      name: policy
      in: query
      description: One of the tenant's policies. The default is the one that the cell has.
      schema: {type: string}
    workspace:
      name: workspace
      in: query
      description: A named workspace, to start from and to checkpoint
      schema: {$ref: "#/components/schemas/Id"}
    offset:
      name: offset
      in: query
      description: The bytes to skip, so that a client can resume
      schema: {type: integer, minimum: 0, default: 0}

  requestBodies:
    CellChanges:
      description: Each member replaces the cell's own. It cannot have `cell_id` or `input_files`.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/CellRequest"}
    Task:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/TaskRequest"}

  responses:
    Result:
      description: It has ended, well or badly
      content:
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/Result"
              - $ref: "#/components/schemas/ResultFromLog"
    TaskStatus:
      description: Its state tells which this is
      content:
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/Unfinished"
              - $ref: "#/components/schemas/Result"
              - $ref: "#/components/schemas/ResultFromLog"
              - $ref: "#/components/schemas/NeverBegan"
    Bytes:
      description: The bytes as they are
      content:
        application/octet-stream: {}
    CommandOutput:
      description: The bytes as they are. The stream is cut if the cell ends before the command.
      headers:
        Sealcell-Offset: {required: true, description: Of its first byte, schema: {type: integer}}
      content:
        application/octet-stream: {}
    Forbidden:
      description: "`widens_policy`, `command_denied`, `unknown_policy`, `workspace_quota`, `cell_quota` or `time_used_up`"
      content: &error
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {$ref: "#/components/schemas/Error"}
    NotFound:
      description: "`not_found`, also where it is another tenant's"
      content: *error
    Conflict:
      description: "`duplicate_task`, `cell_paused`, `cell_running`, `withdrawn`, `not_finished`, `not_running`, `input_closed`, `workspace_busy` or `workspace_expired`"
      content: *error
    Gone:
      description: "`not_kept`, `archived_task` or `cell_ended`"
      content: *error
    NotSaved:
      description: >-
        `checkpoint_failed`, `workspace_fenced`, `workspace_damaged`, `setup_failed` or `unsupported`.
        The cell is as it was.
      content: *error
    Unprocessable:
      description: "`file_error`, `cannot_enforce` or `unknown_image`"
      content: *error
    Full:
      description: "`full` or `rate_limited`"
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content: *error
    BadGateway:
      description: "`port_unreachable` or `bad_reply`"
      content: *error
    Refused:
      description: >-
        What any route may answer.
        400: `invalid_request`, `invalid_usage` or `malformed_http`. 401: `unauthorized`.
        405: `wrong_method`. 408: `slow_client`. 413: `too_large`. 429: `full` or `rate_limited`.
        431: `head_too_large`.
        503: `draining`, `backend_unavailable`, `audit_unavailable` or `state_unavailable`.
        Any other code comes with 500.
      content: *error

  schemas:
    Checkpoint:
      type: object
      required: [checkpoint, time, sha256, files, bytes]
      additionalProperties: true # where its data is stored
      properties:
        checkpoint: {type: integer}
        time: {type: string}
        expires: {type: [string, "null"]}
        sha256: {type: string}
        files: {type: integer}
        bytes: {type: integer}
        task: {type: [string, "null"]}
        during_task: {type: boolean}
        recovered: {type: object, description: Present if its task was interrupted}
        restored_from: {type: integer}
        cloned_from: {type: object}
    Id: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"}
    Sha256: {type: string, pattern: "^[0-9a-fA-F]{64}$"}
    Backend: {enum: [process, namespace, gvisor, microvm]}
    Reason:
      enum: [exited, signaled, wall_time, cpu_time, memory, output, disk, syscall, paused, cancelled, crashed, failed]
    Bytes:
      description: Text, or base64 for what is not UTF-8
      oneOf:
        - {type: string}
        - type: object
          required: [base64]
          properties:
            base64: {type: string, contentEncoding: base64}
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: string}
        message: {type: string}
        errno: {type: string, description: "For a cell's file_error, the kernel's name for the reason"}
    Entry:
      description: >-
        `owner`, `group`, `resolved` and the size of a folder or link come only with `details`. The ids and
        names are those that the task sees. `resolved` is where a link leads, as an absolute path.
      type: object
      required: [name, type, size, mode, uid, gid, modified_ms]
      properties:
        name: {$ref: "#/components/schemas/Bytes"}
        type: {enum: [file, folder, link, other]}
        size: {type: integer}
        mode: {type: string, description: Octal}
        uid: {type: integer}
        gid: {type: integer}
        modified_ms: {type: integer, description: Since 1970}
        target: {$ref: "#/components/schemas/Bytes"}
        owner: {$ref: "#/components/schemas/Bytes"}
        group: {$ref: "#/components/schemas/Bytes"}
        resolved:
          type: object
          required: [path, type, mode]
          properties:
            path: {$ref: "#/components/schemas/Bytes"}
            type: {enum: [file, folder, link, other]}
            mode: {type: string, description: Octal}
    File:
      type: object
      required: [path, sha256, size]
      properties:
        path: {$ref: "#/components/schemas/Bytes"}
        sha256: {$ref: "#/components/schemas/Sha256"}
        size: {type: integer}
        link: {$ref: "#/components/schemas/Bytes", description: "A link's text, which sha256 and size then describe"}

    TaskRequest:
      description: What to run. `sealcell run --request` takes the same object.
      type: object
      required: [command]
      additionalProperties: false
      properties:
        command: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Bytes"}}
        task_id: {$ref: "#/components/schemas/Id", description: An id can be used only once}
        cwd:
          type: string
          description: >-
            The folder to start in. It is relative to the workspace, or under /workspace.
        env: {$ref: "#/components/schemas/Env"}
        labels: {$ref: "#/components/schemas/Labels"}
        stdin: {$ref: "#/components/schemas/Bytes", description: Empty by default}
        input_files:
          $ref: "#/components/schemas/InputFiles"
          description: >-
            They are written over the input or the workspace
        limits: {$ref: "#/components/schemas/Limits"}
        network_policy: {$ref: "#/components/schemas/NetworkPolicy"}
        artifacts:
          type: array
          maxItems: 256
          items: {type: string}
          description: >-
            Patterns for the files to keep. `run` adds those of --artifact.
        image: {type: string, description: One of the tenant's images. Only the service accepts it.}
    CommandRequest:
      description: >-
        A task's request, with two more members. Its `env` overrides the cell's. It may lower only its time,
        grace and output limits, and cannot turn the network off. Without a time of its own, it has the rest
        of the cell's.
      type: object
      required: [command]
      additionalProperties: false
      properties:
        command: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Bytes"}}
        task_id:
          $ref: "#/components/schemas/Id"
          description: It becomes the `exec_id`, which is otherwise `e-` and 16 hex digits
        cwd: {type: string}
        env: {$ref: "#/components/schemas/Env"}
        labels: {$ref: "#/components/schemas/Labels"}
        stdin: {$ref: "#/components/schemas/Bytes"}
        input_files: {$ref: "#/components/schemas/InputFiles"}
        limits: {$ref: "#/components/schemas/Limits"}
        network_policy: {$ref: "#/components/schemas/NetworkPolicy"}
        artifacts: {type: array, maxItems: 0}
        image: {type: string, description: Only the cell's own}
        keep_stdin: {type: boolean, description: "Leaves stdin open after any `stdin` bytes"}
        tty:
          oneOf: [{type: boolean}, $ref: "#/components/schemas/TerminalSize"]
          description: >-
            Gives the command a controlling terminal, 24 by 80 for `true`, and implies keep_stdin. All output,
            with the echo of input, is then in stdout. `TERM` is xterm-256color unless it is set. The terminal
            hangs up when the command exits. On gvisor it takes one more of the cell's pids, and an older
            runsc lacks some line editing.
    TerminalSize:
      type: object
      required: [rows, cols]
      additionalProperties: false
      properties:
        rows: {type: integer, minimum: 1, maximum: 10000}
        cols: {type: integer, minimum: 1, maximum: 10000}
    Signal:
      type: object
      required: [signal]
      additionalProperties: false
      properties:
        signal: {type: [string, integer], description: "A name such as SIGINT or INT, or a number"}
    CellRequest:
      description: >-
        Members that a task's request also has apply to the whole cell. Artifacts are taken when it ends.
      type: object
      additionalProperties: false
      properties:
        cell_id: {$ref: "#/components/schemas/Id", description: "By default `c-` and 16 hex digits"}
        image: {type: [string, "null"], description: One of the tenant's images; null for the policy's}
        cwd: {type: string, description: "A folder in the workspace, for each command that gives none"}
        idle_seconds: {type: number, description: How long it may go unused; 600 by default}
        auto_pause: {type: boolean, description: It is paused however its sandbox ends except by DELETE}
        workspace_is_home:
          type: boolean
          description: >-
            The workspace is also at /home/user, which is $HOME and where commands start. That makes the cell
            an E2B sandbox.
        public_ports: {type: boolean, description: Its ports' host names need no token; see e2b.md}
        auto_resume: {type: boolean, description: A request with its E2B token resumes it; see e2b.md}
        env: {$ref: "#/components/schemas/Env"}
        labels: {$ref: "#/components/schemas/Labels"}
        input_files: {$ref: "#/components/schemas/InputFiles"}
        limits: {$ref: "#/components/schemas/Limits"}
        network_policy: {$ref: "#/components/schemas/NetworkPolicy"}
        artifacts: {type: array, maxItems: 256, items: {type: string}}
    Env:
      description: >-
        Variables that add to the policy's or override them, of up to 128 KiB in all. No name may start with
        SEALCELL_. The log gets their names and a salted digest. Values are stored only in a recording, a Job's
        Secret, the service's queue or a stored cell's settings, and never appear in an error.
      type: object
      maxProperties: 256
      propertyNames: {pattern: "^[A-Za-z_][A-Za-z0-9_]{0,127}$"}
      additionalProperties: {type: string}
    Labels:
      description: What the caller says of it. They are signed in the log, and decide nothing.
      type: object
      maxProperties: 32
      propertyNames: {pattern: "^[A-Za-z0-9][A-Za-z0-9._/-]{0,127}$"}
      additionalProperties: {type: string, maxLength: 1024}
    InputFiles:
      type: array
      items:
        type: object
        required: [path, content]
        additionalProperties: false
        properties:
          path: {type: string}
          content: {$ref: "#/components/schemas/Bytes"}
          sha256: {$ref: "#/components/schemas/Sha256"}
          executable: {type: boolean}
    Limits:
      description: Each may only narrow the policy's
      type: object
      additionalProperties: false
      properties:
        wall_time_seconds: {type: number}
        cpu_seconds: {type: number}
        cpus: {type: number}
        grace_seconds: {type: number}
        memory_bytes: {type: integer}
        pids: {type: integer}
        disk_bytes: {type: integer}
        files: {type: integer}
        output_bytes: {type: integer}
    NetworkPolicy:
      type: object
      required: [mode]
      additionalProperties: false
      properties:
        mode: {enum: [policy, none], description: "`none` turns the policy's network and credentials off"}

    Unfinished:
      type: object
      required: [task_id, state]
      properties:
        task_id: {$ref: "#/components/schemas/Id"}
        state: {enum: [queued, running]}
        labels: {$ref: "#/components/schemas/Labels"}
    NeverBegan:
      description: It was accepted into the queue, and then refused or cancelled. The log has no record of it, and its id is free again.
      type: object
      required: [task_id, state, error]
      properties:
        task_id: {$ref: "#/components/schemas/Id"}
        state: {const: refused}
        error: {$ref: "#/components/schemas/Error"}
    Cell:
      type: object
      required: [cell_id, state]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        state: {enum: [preparing, running]}
        labels: {$ref: "#/components/schemas/Labels"}
        backend: {$ref: "#/components/schemas/Backend"}
        policy: {$ref: "#/components/schemas/Policy"}
        limits: {type: object, additionalProperties: {type: integer}}
        image: {type: object}
        guest: {type: object}
        idle_ms: {type: integer}
        started_at: {type: string, format: date-time}
        ends_at:
          type: [string, "null"]
          format: date-time
          description: When it reaches its wall limit; null without one
        held_until: {type: string, format: date-time, description: An extension keeps it from ending idle until then}
        workspace: {type: object}
        notes:
          type: array
          items: {type: string}
          description: Show these to your user. They tell of an interrupted task, unused input or hidden files.
        network_mode: {enum: [policy, none]}
        task_id: {$ref: "#/components/schemas/Id", description: Its sandbox in the audit log}
        policy_name: {type: [string, "null"], description: The tenant's name for its policy}
        auto_pause: {type: boolean}
        workspace_is_home: {type: boolean}
        public_ports: {type: boolean}
        auto_resume: {type: boolean}
        forked_from: {$ref: "#/components/schemas/ForkedFrom"}
    PausedCell:
      description: Lists omit `result`, and `skipped` in `files`. `used` sums all of its sandboxes.
      type: object
      required: [cell_id, state, cause, paused_at, expires, policy_name, files, used, sandboxes]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        state: {const: paused}
        cause:
          anyOf: [enum: [request, idle, drain, fork], $ref: "#/components/schemas/Reason"]
          description: >-
            `request`, `idle`, `drain` (the service stopped or dropped the tenant), `fork` (it has not run
            yet), or the reason that its sandbox ended
        paused_at: {type: string, format: date-time}
        expires: {type: [string, "null"], format: date-time, description: When its files will be removed}
        policy_name: {type: [string, "null"]}
        started_at: {type: string, format: date-time, description: "Of its last sandbox, unless that crashed"}
        workspace_name: {type: string}
        auto_pause: {type: boolean}
        workspace_is_home: {type: boolean}
        public_ports: {type: boolean}
        auto_resume: {type: boolean}
        labels: {$ref: "#/components/schemas/Labels"}
        files: {$ref: "#/components/schemas/KeptFiles"}
        used:
          type: object
          properties:
            wall_time_ms: {type: integer}
            cpu_time_ms: {type: integer}
        sandboxes:
          type: array
          maxItems: 100
          items: {$ref: "#/components/schemas/Id"}
          description: The task ids of its last 100
        forked_from: {$ref: "#/components/schemas/ForkedFrom"}
        result: {$ref: "#/components/schemas/ResultFromLog", description: Of its last sandbox}
        error:
          $ref: "#/components/schemas/Error"
          description: Its last changes could not be saved, or its settings are damaged
    AnyCell:
      oneOf:
        - $ref: "#/components/schemas/Cell"
        - $ref: "#/components/schemas/PausedCell"
    RemovedCell:
      description: It was paused, and its files are gone
      type: object
      required: [cell_id, state, removed]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        state: {const: removed}
        removed: {$ref: "#/components/schemas/KeptFiles"}
        result: {$ref: "#/components/schemas/ResultFromLog"}
    ForkedFrom:
      description: The parent cell, and its sandbox
      type: object
      required: [cell_id]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        task_id: {$ref: "#/components/schemas/Id"}
    KeptFiles:
      type: object
      properties:
        workspace: &keptFolder
          type: [object, "null"]
          required: [checkpoint, sha256]
          properties:
            name: {type: string, description: Of a named workspace}
            checkpoint: {type: integer}
            sha256: {$ref: "#/components/schemas/Sha256"}
            files: {type: integer}
            bytes: {type: integer}
            recovered: {type: object, description: Present if its sandbox was interrupted}
            skipped: {type: array, items: {type: object}}
            skipped_unlisted: {type: integer}
        tmp: *keptFolder
        layer: *keptFolder

    Result:
      description: |
        How a task ended. The task_id of a cell's first sandbox is its cell_id.

        `sealcell run --json` prints the same object, which may also have:
        - artifacts_folder: where the artifacts are, or null if the default folder was not needed
        - artifacts_older: the subfolder for older files that were in a withheld artifact's place
        - recording: the recording's sha256 and bytes, or null if none was kept
        - receipt: the task's receipt, or null if none could be made
        - changes and protected: see reference/projects.md

        There, `audit` is null if the log could not record the task's end.
      type: object
      required: [task_id, state, reason, exit_code, signal, stdout, stderr, truncated, hint, backend,
                 policy, denials, artifacts, usage, cleanup, audit]
      properties:
        task_id: {$ref: "#/components/schemas/Id"}
        state: {enum: [destroyed, quarantined]}
        salt: {type: string, description: "Of the `salted_sha256` of `env` and `stdin` in the log, which lacks it"}
        labels: {$ref: "#/components/schemas/Labels"}
        backend: {$ref: "#/components/schemas/Backend"}
        policy: {$ref: "#/components/schemas/Policy"}
        artifacts: {type: array, items: {$ref: "#/components/schemas/File"}}
        cell_id: {$ref: "#/components/schemas/Id", description: Of a cell that was resumed or forked}
        kept: {$ref: "#/components/schemas/KeptFiles"}
        artifacts_as_of: {type: string, description: Only if a microVM was lost with later changes to them}
        artifacts_skipped:
          type: array
          items: {type: object}
          description: >-
            Each `path` or `pattern` that was not kept, and the `reason`. Past 1,000 paths or 256 KiB,
            `artifacts_skipped_unlisted` counts the rest. A path is null if it holds a secret.
        artifacts_skipped_unlisted: {type: integer}
        output_incomplete:
          type: boolean
          description: A guest died while its output waited for the reader, so the last of it may be missing
        uncovered:
          type: array
          items: {type: object}
          description: >-
            Up to 100 denied or read-only paths that the host replaced during the task, each with `path`, `count`
            and `covered_again`.
        withheld:
          type: array
          items: {type: object}
          description: >-
            The files that the task was not given, each with `path`, `tracked` and a `reason`: untracked, denied,
            hard_link, or in a project unsearchable. A folder stands for its contents.
        withheld_unlisted: {type: integer, description: "How many more there were, past 1,000 paths or 256 KiB"}
        workspace:
          type: object
          description: >-
            A named workspace's `name` and `owner`, the paths that were `skipped`, and `input_unused` if the
            workspace already existed. `before` and `after` are each null, or a `checkpoint` and its `sha256`. After
            an interruption, `recovered.from` in them is `files` if all was saved. Otherwise it is `autosave` or
            `checkpoint`, and `recovered.time` dates the files.
        image: {type: object, description: "The image's `name` and `digest`"}
        guest: {type: object}
        processes:
          type: array
          items: {type: object}
          description: >-
            After a time limit, up to 200 processes that were still alive, each with `pid`, `name`, `state` and
            `waiting_on`.
        network:
          type: array
          description: The proxy's allowed decisions. Equal ones share an entry.
          items:
            type: object
            properties:
              kind: {enum: [connect, credential]}
              name: {description: "HOST:PORT, or for a credential NAME METHOD HOST:PORT"}
              allowed: {type: boolean}
              count: {type: integer}
              bytes_sent: {type: integer}
              bytes_received: {type: integer}
              addresses: {type: array, items: {type: string}, description: Up to 8 that were connected to}
              failures: {type: integer, description: "How often the server could not be resolved, reached or verified"}
              failure:
                type: object
                description: The latest failure. An HTTP client gets 502, or 504 for timed_out.
                properties:
                  reason: {enum: [unresolved, unreachable, timed_out, unverified, client_tls, company_proxy,
                                  no_http2, bad_reply]}
                  message: {type: string}
            additionalProperties: true
        published:
          type: array
          description: >-
            The ports of a cell that were used. In the result of `run --publish`, each also has
            host_port and, if other users' clients were reset, their number as refused.
          items:
            type: object
            required: [port]
            properties:
              port: {type: integer}
              connections: {type: integer}
              failures: {type: integer, description: Connections that reached no server}
              bytes_received: {type: integer, description: Into the cell}
              bytes_sent: {type: integer}
        outside_content: {type: boolean, description: Whether any byte came in from the network}
        evidence_lost:
          type: boolean
          description: >-
            The proxy crashed or could not write, or a supervisor with published ports was killed.
            Counts may be short or missing, and outside_content is true.
        replies_altered: {type: integer, description: In how many replies a secret was masked or caused a refusal}
        requests_unlisted: {type: integer, description: Requests past the cap on their records}
        refresh_failures:
          type: array
          description: The latest failed refresh of each credential
          items:
            type: object
            required: [credential, time, error]
            properties:
              credential: {type: string}
              time: {type: string}
              error: {type: string}
        cleanup: {$ref: "#/components/schemas/Cleanup"}
        reason:
          $ref: "#/components/schemas/Reason"
          description: >-
            It comes from the kernel's evidence, not from the exit status
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        stdout:
          type: string
          description: >-
            With stderr, up to 16 MiB unless the policy sets `output`. Past 256 KiB a stream is buffered in the
            state folder, and is cut with `stream_lost` if that is nearly full.
        stderr: {type: string}
        stdout_base64: {type: string, contentEncoding: base64, description: Only if the output is not UTF-8}
        stderr_base64: {type: string, contentEncoding: base64}
        truncated: {type: boolean, description: Whether output was cut}
        hint: {type: [string, "null"], description: What to try next}
        denials:
          $ref: "#/components/schemas/Denials"
          description: >-
            Network denials, then syscalls except those that got ENOSYS, then with --trace files
        denials_observed:
          type: array
          items: {type: string}
          description: >-
            The kinds for which `denials` is complete: `syscall` if there was a seccomp listener or the guest
            reported, `network` if the proxy's evidence is whole, and `file` if --trace could inspect every process.
        usage: {$ref: "#/components/schemas/Usage"}
        audit: {$ref: "#/components/schemas/Audit"}
        error: {$ref: "#/components/schemas/Error", description: Only if sealcell itself failed}
    CommandStatus:
      description: >-
        `pid` and `tty` are present while it runs, and `reason`, `exit_code`, `signal` and any `error` once it
        has ended.
      type: object
      required: [cell_id, exec_id, state, command, stdout_bytes, stderr_bytes]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        exec_id: {$ref: "#/components/schemas/Id"}
        task_id: {$ref: "#/components/schemas/Id"}
        state: {enum: [starting, running, ended]}
        command: {type: array, items: {$ref: "#/components/schemas/Bytes"}, description: Its first 1 KiB}
        command_truncated: {type: boolean}
        labels: {$ref: "#/components/schemas/Labels"}
        pid: {type: integer, description: Inside the sandbox}
        tty: {$ref: "#/components/schemas/TerminalSize"}
        stdout_bytes: {type: integer, description: The offset that the stream has reached}
        stderr_bytes: {type: integer}
        reason: {$ref: "#/components/schemas/Reason"}
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        error: {$ref: "#/components/schemas/Error"}
    CommandResult:
      description: >-
        The members are those of a task's result. `usage` has only `wall_time_ms`, `cpu_time_ms` and
        `output_bytes`.
      type: object
      required: [cell_id, exec_id, state, reason, exit_code, signal, stdout, stderr, truncated, hint,
                 denials, usage, audit]
      properties:
        cell_id: {$ref: "#/components/schemas/Id"}
        exec_id: {$ref: "#/components/schemas/Id"}
        state: {const: ended}
        salt: {type: string}
        stdout_offset: {type: integer, description: Present if the beginning was dropped. The result is then truncated.}
        stderr_offset: {type: integer}
        shared_denials:
          $ref: "#/components/schemas/Denials"
          description: Those that came while several commands ran
        task_id: {$ref: "#/components/schemas/Id"}
        reason: {$ref: "#/components/schemas/Reason"}
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        stdout: {type: string}
        stderr: {type: string}
        stdout_base64: {type: string, contentEncoding: base64}
        stderr_base64: {type: string, contentEncoding: base64}
        truncated: {type: boolean}
        hint: {type: [string, "null"]}
        denials: {$ref: "#/components/schemas/Denials"}
        denials_observed: {type: array, items: {type: string}}
        usage: {$ref: "#/components/schemas/Usage"}
        audit: {oneOf: [$ref: "#/components/schemas/Audit", {type: "null"}]}
        error: {$ref: "#/components/schemas/Error"}
    ResultFromLog:
      description: What the log knows where no result is kept, as after its expiry or a supervisor's death
      type: object
      required: [task_id, state, from_log]
      properties:
        task_id: {$ref: "#/components/schemas/Id"}
        from_log: {const: true}
        outside_content: {type: boolean}
        kept: {$ref: "#/components/schemas/KeptFiles"}
        labels: {$ref: "#/components/schemas/Labels"}
        state: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        backend: {$ref: "#/components/schemas/Backend"}
        policy: {$ref: "#/components/schemas/Policy"}
        denials: {$ref: "#/components/schemas/Denials"}
        artifacts: {type: array, items: {$ref: "#/components/schemas/File"}}
        usage: {$ref: "#/components/schemas/Usage"}
        cleanup: {$ref: "#/components/schemas/Cleanup"}

    Policy:
      type: object
      required: [name, sha256, weakened]
      properties:
        name: {type: string}
        sha256: {$ref: "#/components/schemas/Sha256"}
        weakened:
          type: array
          description: Each rule that an `accept` line let the host enforce less strictly
          items:
            type: object
            properties:
              rule: {type: string}
              reason: {type: string}
    Denials:
      type: array
      items:
        type: object
        required: [kind, name, count]
        properties:
          kind:
            type: string
            description: >-
              The proxy's kinds, and their names, are connect (HOST:PORT), dns (the name), request
              (METHOD HOST:PORT) and credential (NAME METHOD HOST:PORT).
          name: {$ref: "#/components/schemas/Bytes"}
          count: {type: integer}
          allow_with: {description: "The policy line that would allow it, if one could"}
          reason:
            description: |
              Why the proxy refused, with the status that an HTTP client gets:
              - 403, for the destination: no_rule, denied, non_public_address, metadata_address,
                unknown_address, sni_mismatch, host_mismatch
              - 403, for method rules: no_method_rule, not_http
              - 403, for a credential: out_of_scope, plain_http, request_budget, size_budget, upgrade,
                too_many_basic_forms
              - 400: malformed_http, malformed_tls; 408: slow_client; 431: head_too_large
              - 502, for a reply that cannot be checked for secrets: encoded_reply, partial_reply
              - 502, for a body with a status under 400 that masking could corrupt: weak_secret. It holds a
                secret of under 6 bytes, or one of under 16 that is at most a word and then digits or symbols.
              - 502, for a request that a replay lacks: not_recorded
              - 503, for a cap: too_many_connections, too_many_names, too_many_hosts,
                too_many_streams, too_many_resets
              - 503, for a decision that could not be recorded first: no_evidence

              A gRPC client gets PERMISSION_DENIED for a forbidden request, RESOURCE_EXHAUSTED for a
              spent budget or oversized headers, INTERNAL for a malformed request, and otherwise
              UNAVAILABLE.
        additionalProperties: true
    Usage:
      description: Null where it was not measured
      type: object
      properties:
        wall_time_ms: {type: [integer, "null"]}
        cpu_time_ms: {type: [integer, "null"]}
        peak_memory_bytes:
          type: [integer, "null"]
          description: >-
            The cgroup's peak. Like the memory limit, it counts the page cache, tmpfs files and kernel memory, so
            heavy file I/O can harmlessly bring it to the limit. On gvisor, both peaks include gVisor.
        peak_resident_bytes:
          type: [integer, "null"]
          description: >-
            Anonymous memory and mapped files, even libraries that the host had cached, so it can be the higher
            figure. It is the largest process's peak, or the highest sample of the whole task if that is more.
            Samples are 50 ms to 2 s apart, and can miss a brief peak. Null if the memory limit killed the whole
            task.
        process_count_peak: {type: [integer, "null"]}
        disk_bytes: {type: [integer, "null"]}
        output_bytes: {type: [integer, "null"]}
    Cleanup:
      type: object
      required: [processes_remaining, mounts_remaining, network_lease_revoked,
                 credential_lease_revoked, workspace_removed, checks]
      properties:
        processes_remaining: {type: [integer, "null"]}
        mounts_remaining: {type: [integer, "null"]}
        network_lease_revoked: {type: [boolean, "null"]}
        credential_lease_revoked: {type: [boolean, "null"]}
        workspace_removed: {type: [boolean, "null"]}
        checks:
          type: array
          items:
            type: object
            required: [resource, method, found]
            properties:
              part: {type: string}
              resource: {$ref: "#/components/schemas/Bytes"}
              method: {type: string}
              found: {enum: [gone, present, unknown]}
    Audit:
      description: Its records, and a signed checkpoint that covers them
      type: object
      required: [first, last, checkpoint]
      properties:
        first: {type: integer}
        last: {type: integer}
        checkpoint: {type: string}
