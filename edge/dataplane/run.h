/* A run: all that the data plane holds between EDGE_START and a stop or a restart. */
#ifndef RUN_H
#define RUN_H

#include "round.h"
#include "trail.h"

struct sensor {
    uint8_t key[EDGE_KEY_BYTES];
    bool has_sent;
    /* Of its last batch. */
    uint8_t nonce[EDGE_NONCE_BYTES];
    uint64_t sequence;
    int64_t watermark;
};

struct run {
    struct grant grant;
    struct sensor sensors[EDGE_SENSORS_MAX];
    uint64_t last_batch; /* A reference. Batches share a group, since they are used in order. */
    int64_t skipped;     /* The latest time that a batch before the run's first ones can have. */
    struct round round;
    struct memory memory;
    struct trail trail;
};

/* The caller's output buffer. It is shared too, so it is only ever written. */
struct answer {
    uint8_t *bytes;
    size_t capacity, size;
};

/* If the buffer is too small, the answer is the size that it needs. */
static inline bool answer_fits(struct answer *answer, size_t size) {
    answer->size = size > answer->capacity ? size : 0;
    return size <= answer->capacity;
}

static inline void answer_with(struct answer *answer, const void *bytes, size_t size) {
    memcpy(answer->bytes + answer->size, bytes, size);
    answer->size += size;
}

/* A reference that no live array has. */
bool new_reference(struct run *run, uint64_t *reference);

enum edge_status ingest(struct run *run, struct shared sealed, struct answer *answer);
enum edge_status run_calls(struct run *run, struct shared request, struct answer *answer);
enum edge_status emit(struct run *run, const struct keys *keys, const struct edge_emit *request,
                      struct answer *answer);

#endif
