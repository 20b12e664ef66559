/* Takes in sensors' batches. */
#include "run.h"

static enum edge_status check_header(const struct run *run, const struct edge_batch *batch,
                                     size_t rest_size) {
    const struct edge_grant *head = run->grant.head;
    size_t size = (size_t)batch->rows * batch->width * sizeof(int64_t);
    if (batch->version != EDGE_VERSION || batch->sensor >= head->sensors ||
        batch->width != run->grant.rules[0].width || rest_size != size + EDGE_TAG_BYTES) {
        return EDGE_MALFORMED;
    }
    if (run->round.rule != 0) {
        return EDGE_NOT_GRANTED;
    }
    const struct sensor *sensor = &run->sensors[batch->sensor];
    bool is_next = batch->sequence != 0 && batch->sequence - 1 == sensor->sequence &&
                   memcmp(batch->previous, sensor->nonce, EDGE_NONCE_BYTES) == 0;
    if ((sensor->has_sent && !is_next) || batch->watermark < sensor->watermark) {
        return EDGE_OUT_OF_ORDER;
    }
    if (size > head->ingress_bytes) {
        return EDGE_TOO_LARGE;
    }
    /* The batch's own size is left out. It is not yet authentic, so with forged headers the caller
     * could measure the live arrays exactly. */
    bool must_wait = size > 0 && run->memory.live_cells * sizeof(int64_t) >= head->ingress_bytes;
    return must_wait ? EDGE_MEMORY_FULL : EDGE_OK;
}

/* Drops padding and late rows. Returns how many rows are left, and counts the late in `lost`. */
static uint32_t keep_timely(int64_t *cells, const struct edge_batch *batch, int64_t watermark,
                            uint32_t *lost) {
    const int64_t earliest = watermark > -EDGE_TIME_MAX ? watermark : -EDGE_TIME_MAX + 1;
    const size_t width = batch->width;
    const size_t rows = batch->rows;
    size_t kept = 0;
    for (size_t i = 0; i < rows; i++) {
        const int64_t *row = cells + (i * width);
        if (row[0] < earliest || row[0] >= EDGE_TIME_MAX) {
            *lost += row[0] != EDGE_MISSING;
        } else if (kept++ < i) {
            copy_row(cells + ((kept - 1) * width), row, width);
        }
    }
    return (uint32_t)kept;
}

enum edge_status ingest(struct run *run, struct shared sealed, struct answer *answer) {
    struct edge_batch batch;
    struct array array = {0};
    if (!answer_fits(answer, sizeof array.reference)) {
        return EDGE_SHORT_BUFFER;
    }
    if (!copy_in(&sealed, &batch, sizeof batch)) {
        return EDGE_MALFORMED;
    }
    enum edge_status status = check_header(run, &batch, sealed.size);
    if (status != EDGE_OK) {
        return status;
    }
    if (!new_reference(run, &array.reference)) {
        return EDGE_PLATFORM;
    }
    size_t size = sealed.size - EDGE_TAG_BYTES;
    struct room room;
    if (!memory_reserve(&run->memory, size, run->last_batch, &room)) {
        return EDGE_MEMORY_FULL;
    }
    struct sensor *sensor = &run->sensors[batch.sensor];
    uint8_t tag[EDGE_TAG_BYTES];
    copy_in(&sealed, room.start, size);
    copy_in(&sealed, tag, sizeof tag);
    struct message message = {sensor->key, batch.nonce, &batch, sizeof batch,
                              room.start,  size,        tag};
    if (!platform_unseal(&message)) {
        return EDGE_NOT_AUTHENTIC;
    }

    uint32_t lost = 0;
    array.rows = keep_timely(room.start, &batch, sensor->watermark, &lost);
    array.width = batch.width;
    if (!sensor->has_sent && batch.sequence > 1 && batch.watermark > run->skipped) {
        run->skipped = batch.watermark;
    }
    sensor->has_sent = true;
    memcpy(sensor->nonce, batch.nonce, EDGE_NONCE_BYTES);
    sensor->sequence = batch.sequence;
    sensor->watermark = batch.watermark;
    run->last_batch = array.reference;

    uint64_t *field = trail_add(&run->trail, EDGE_INGESTED, batch.sensor)->field;
    field[EDGE_ARRAY] = memory_add(&run->memory, room, array);
    round_add(&run->round, 0, field[EDGE_ARRAY]);
    field[EDGE_SEQUENCE] = batch.sequence;
    field[EDGE_MARK] = (uint64_t)batch.watermark;
    field[EDGE_SEALED_NS] = (uint64_t)batch.sealed_ns;
    field[EDGE_SET_ASIDE] = batch.set_aside;
    field[EDGE_WAITED_MS] = batch.waited_ms;
    field[EDGE_ROWS] = array.rows;
    field[EDGE_LOST] = lost;
    answer_with(answer, &array.reference, sizeof array.reference);
    return EDGE_OK;
}
