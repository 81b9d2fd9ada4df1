#include "audit/verify/verify.h"

#include <string.h>

#include "audit/verify/source.h"
#include "audit/verify/tenant_export.h"
#include "base/text.h"

const char *damage_name(enum damage damage)
{
    static const char *const names[] = {
        [DAMAGE_NONE] = "none",
        [DAMAGE_FORMAT] = "format",
        [DAMAGE_SEQUENCE] = "sequence",
        [DAMAGE_CHAIN] = "chain",
        [DAMAGE_HASH] = "hash",
        [DAMAGE_ROOT] = "root",
        [DAMAGE_SIGNATURE] = "signature",
        [DAMAGE_TRUNCATED] = "truncated",
        [DAMAGE_UNSIGNED] = "unsigned",
        [DAMAGE_ROLLBACK] = "rollback",
        [DAMAGE_FORK] = "fork",
        [DAMAGE_TASK_SEQ] = "task_seq",
        [DAMAGE_TENANT_SEQ] = "tenant_seq",
        [DAMAGE_FOREIGN] = "foreign",
        [DAMAGE_TRANSITION] = "transition",
        [DAMAGE_PROOF] = "proof",
        [DAMAGE_SNAPSHOT] = "snapshot",
        [DAMAGE_INDEX] = "index",
        [DAMAGE_ROTATION] = "rotation",
        [DAMAGE_ARCHIVE] = "archive",
        [DAMAGE_ERASURE] = "erasure",
        [DAMAGE_WITNESS] = "witness",
        [DAMAGE_UNWITNESSED] = "unwitnessed",
        [DAMAGE_STOLEN] = "stolen",
        [DAMAGE_KEY] = "key",
        [DAMAGE_DATABASE] = "database",
    };
    return names[damage];
}

const char *concern_name(enum concern concern)
{
    static const char *const names[] = {
        [CONCERN_UNFINISHED] = "unfinished",
        [CONCERN_QUARANTINED] = "quarantined",
        [CONCERN_WEAKENED] = "weakened",
    };
    return names[concern];
}

uint64_t verdict_records_read(const struct verdict *verdict)
{
    const struct tenant_totals *tenants = &verdict->tenant_export;
    return tenants->tenant.length > 0 ? tenants->records : verdict->records - verdict->archived;
}

void verdict_free(struct verdict *verdict)
{
    for (size_t i = 0; i < CONCERN_COUNT; i++)
        json_decref(verdict->concerns[i].newest);
    buffer_free(&verdict->checkpoint);
    buffer_free(&verdict->tenant_export.tenant);
    buffer_free(&verdict->tenant_export.time);
    erasures_free(&verdict->erasures);
    witnessed_free(&verdict->witnessed);
    *verdict = (struct verdict){0};
}

bool verify_request_is_for_file(const struct verify_request *request)
{
    return request->checkpoint || request->is_archive || request->is_tenant_export;
}

static int verify_file(const struct verify_request *request, struct chain *chain, struct error *err)
{
    return request->is_tenant_export
               ? verify_tenant_export(chain, request->export_fd, err)
               : verify_export(chain, request->export_fd, request->checkpoint, err);
}

/* The tree does not cover an archive's header, where a retired key could vouch for false stubs. */
static int has_carried_erasures(struct store *store, const struct erasures *erasures,
                                struct error *err)
{
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    const char *line = NULL;
    const json_t *unused = NULL;
    if (verifier_key_equal(&erasures->carrier, &store->key))
        return 1;
    json_object_foreach (erasures->carried, line, unused) {
        const struct hash leaf = merkle_leaf(line, strlen(line));
        struct hash stored;
        if (record_read(line, strlen(line), &facts, err) < 0)
            return 0;
        if (store_subtree(store, facts.seq, 0, &stored, err) < 0)
            return err->code == ERROR_AUDIT_DAMAGED ? 0 : -1;
        if (!hash_equal(&leaf, &stored))
            return 0;
    }
    return 1;
}

/* The file may be older than the local key, so the first key leads, and the log confirms. */
static int verify_file_by_store(const struct verify_request *request, struct chain *chain,
                                struct store *store, struct error *err)
{
    AUTO_KEY_CHAIN struct key_chain listed = {0};
    struct verdict *verdict = chain->verdict;
    if (store_keys(store, &listed, err) < 0)
        return -1;
    if (listed.keys.count > 0)
        verdict->key = listed.keys.items[0].key;
    if (verify_file(request, chain, err) < 0)
        return -1;
    verdict->key = *key_chain_signer(&chain->keys, &verdict->key, UINT64_MAX);
    struct hash root = merkle_root(&chain->tree);
    int vouches = store_vouches_for(store, &verdict->key, chain->tree.size, &root, err);
    if (vouches > 0)
        vouches = has_carried_erasures(store, &verdict->erasures, err);
    if (vouches == 0)
        return verdict_damage(verdict, DAMAGE_SIGNATURE, NO_RECORD, NOT_VOUCHED_FOR);
    return vouches < 0 ? -1 : 0;
}

static int judge_claim(struct verdict *verdict, const struct witness_claim *claim,
                       struct error *err)
{
    const struct witnessed *found = &verdict->witnessed;
    if (witness_check(claim, &verdict->witnessed, err) == 0)
        return 0;
    for (enum damage damage = DAMAGE_WITNESS; damage <= DAMAGE_KEY; damage++)
        if (text_equal(found->damage, damage_name(damage)))
            return verdict_damage(verdict, damage, found->bad_record, "%s", found->problem.message);
    return -1;
}

static int check_witnesses(const struct verify_request *request, const struct chain *chain,
                           struct store *store, struct error *err)
{
    struct verdict *verdict = chain->verdict;
    uint64_t size = chain->tree.size;
    const char *note = request->is_tenant_export ? verdict->checkpoint.data : request->checkpoint;
    const struct witness_claim claim = {
        .trust = request->trust,
        .keys = &chain->keys,
        .trusted = &verdict->key,
        .also_trusted = request->required_keys,
        .signer =
            key_chain_signer(&chain->keys, &verdict->key, request->is_archive ? UINT64_MAX : size),
        .head = {size, merkle_root(&chain->tree)},
        .needed = size,
        .erasures = &verdict->erasures,
        .first_unproven = chain->unproven.are_present ? &chain->unproven.first : NULL,
        .unproven_listed_by = chain->unproven.listed_by,
        .note = note,
        .cosigned = !request->checkpoint ? chain->cosigned : NULL,
        .store = verify_request_is_for_file(request) ? NULL : store,
    };
    if (judge_claim(verdict, &claim, err) < 0)
        return -1;
    return claim.store ? cosigned_extend(store, size, &verdict->checkpoint, err) : 0;
}

static int verify_source(const struct verify_request *request, struct chain *chain,
                         struct store *store, struct error *err)
{
    if (!verify_request_is_for_file(request))
        return verify_store(chain, store, err);
    return request->key ? verify_file(request, chain, err)
                        : verify_file_by_store(request, chain, store, err);
}

static int verify(const struct verify_request *request, struct verdict *verdict, struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_CHAIN struct chain chain = {.required_keys = request->required_keys,
                                     .visit = request->visit,
                                     .context = request->context};
    if (request->key)
        verdict->key = *request->key;
    if ((!verify_request_is_for_file(request) || !request->key) &&
        store_open_for_reading(&store, request->state_dir, err) < 0)
        return -1;
    if (!request->key) {
        verdict->key = store.key;
        if (store_check_key(&store, err) < 0)
            return verdict_damage(verdict, DAMAGE_KEY, NO_RECORD, "%s", err->message);
    }
    if (chain_start(&chain, verdict, request->since, err) < 0 ||
        verify_source(request, &chain, &store, err) < 0)
        return -1;
    return check_witnesses(request, &chain, &store, err);
}

int audit_verify(const struct verify_request *request, struct verdict *out, struct error *err)
{
    *out = (struct verdict){.bad_record = NO_RECORD};
    if (verify(request, out, err) == 0 || out->damage != DAMAGE_NONE)
        return 0;
    /* A damaged local database says nothing about an export. */
    if (verify_request_is_for_file(request) || err->code != ERROR_AUDIT_DAMAGED)
        return -1;
    verdict_damage(out, DAMAGE_DATABASE, NO_RECORD, "%s", err->message);
    return 0;
}
