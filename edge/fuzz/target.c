#include <assert.h>
#include <stdlib.h>

#include "fuzz.h"

uint64_t primitive_counts[EDGE_EGRESS + 1], status_counts[EDGE_TOO_LARGE + 1];

enum { RULES_MAX = 7 }; /* With more, joins could make rows wider than a byte can say. */

static struct shared tape;
static struct edge *edge;
static uint8_t message[1 << 16];
static size_t message_size;

static uint8_t below(size_t limit) {
    uint8_t byte = 1;
    copy_in(&tape, &byte, 1);
    return (uint8_t)(byte % limit);
}

static bool rarely(void) {
    return below(32) == 0;
}

static int64_t any_cell(void) {
    const int64_t edges[] = {
        EDGE_MISSING,      EDGE_NULL,         EDGE_NULL + 1,          EDGE_END,
        EDGE_TIME_MAX - 1, 1 - EDGE_TIME_MAX, real_cell(__DBL_MAX__), real_cell(-1.5)};
    int64_t cell = below(8) == 0 ? edges[below(8)] : below(24) - 4;
    if (rarely()) {
        copy_in(&tape, &cell, sizeof cell);
    }
    return cell;
}

static void put(const void *bytes, size_t size) {
    memcpy(message + message_size, bytes, size);
    message_size += size;
}

static void put_zeros(size_t size) {
    memset(message + message_size, 0, size);
    message_size += size;
}

static uint64_t any_reference(void) {
    const struct memory *memory = fake.run ? &fake.run->memory : NULL;
    if (!memory || memory->count == 0 || rarely()) {
        return below(UINT8_MAX);
    }
    return memory->arrays[below(memory->count)].reference;
}

/* 0 if the array has been released. */
static uint64_t reference_of(uint64_t number) {
    const struct memory *memory = &fake.run->memory;
    for (size_t i = 0; i < memory->count; i++) {
        if (memory->arrays[i].number == number) {
            return memory->arrays[i].reference;
        }
    }
    return 0;
}

/* The sanitizers see the arena as one object. So this checks that arrays are in order within it,
 * that groups are whole and reclaimed from their starts, and returns a digest of the cells of those
 * up to a number. */
static uint64_t check_arrays(uint64_t numbered) {
    const struct memory *memory = &fake.run->memory;
    const int64_t *end = memory->start;
    uint64_t digest = 0;
    size_t live_cells = 0;
    for (const struct array *array = memory->arrays; array < memory->arrays + memory->count;
         array++) {
        size_t cells = (size_t)array->rows * array->width;
        bool starts_group = array == memory->arrays || array[-1].group != array->group;
        assert(starts_group ? array->cells >= end && array->reference != 0 : array->cells == end);
        end = array->cells + cells;
        live_cells += array->reference != 0 ? cells : 0;
        for (size_t i = 0; array->reference != 0 && array->number <= numbered && i < cells; i++) {
            digest += ((uint64_t)array->cells[i] ^ array->number) * ((2 * i) + 1);
        }
    }
    assert(end <= memory->end && live_cells == memory->live_cells);
    assert(fake.run->trail.count < EDGE_RECORDS_MAX);
    return digest;
}

/* Sends the message in a buffer of its exact size. Unless it may release arrays, none may change.
 */
static enum edge_status send(uint32_t command, bool may_release) {
    if (rarely()) {
        message[(below(256) * 256U + below(256)) % message_size] = below(256);
        message_size -= rarely() ? below(message_size) : 0;
        may_release = true;
    }
    size_t capacity = rarely() ? below(256) : sizeof message;
    size_t size = capacity;
    uint8_t *input = memcpy(malloc(message_size), message, message_size);
    uint8_t *output = malloc(capacity);
    fake.shared = rarely() ? input : NULL;
    fake.shared_size = message_size;
    fake.calls_until_failure = rarely() ? below(12) : 0;
    uint64_t numbered = fake.run ? fake.run->memory.numbered : 0;
    uint64_t digest = fake.run ? check_arrays(numbered) : 0;

    enum edge_status status = edge_invoke(edge, rarely() ? below(8) + EDGE_EMIT + 1U : command,
                                          input, message_size, output, &size);

    status_counts[status]++;
    assert((size > capacity) == (status == EDGE_SHORT_BUFFER));
    assert(!fake.run || check_arrays(numbered) == digest || may_release);
    fake.shared = NULL;
    fake.calls_until_failure = 0;
    message_size = 0;
    free(input);
    free(output);
    return status;
}

static void enrol(void) {
    struct edge_enrolment request = {EDGE_VERSION, .owner = {rarely()}};
    put(&request, sizeof request);
    send(EDGE_ENROL, false);
}

/* Mostly a rule whose output is rows, of this width unless that is 0. */
static uint8_t any_source(const struct edge_rule *rules, size_t before, uint8_t width) {
    uint8_t source = below(before);
    while (source > 0 &&
           (rules[source].primitive == EDGE_WATERMARK || rules[source].primitive == EDGE_EGRESS ||
            (width != 0 && rules[source].width != width))) {
        source--;
    }
    return rarely() ? below(256) : source;
}

/* Rule 1 is the watermark, and rule 2 gathers the batches and its own rows of the last round. */
static struct edge_rule any_rule(const struct edge_rule *rules, size_t number) {
    uint8_t primitive = EDGE_CONCATENATE + below(EDGE_EGRESS - EDGE_WATERMARK);
    uint8_t first = 2 + any_source(rules + 2, number - 2, 0);
    uint8_t width = rules[first < number ? first : 0].width;
    struct edge_rule rule = {primitive, width, .terms = 1, .sources = 1, .source = {first}};
    if (primitive <= EDGE_SORT || primitive == EDGE_JOIN) {
        rule.terms += below(3);
        rule.source[rule.sources++] = 2 + any_source(rules + 2, number - 2, width);
        rule.width = primitive == EDGE_JOIN ? (uint8_t)(1 + (2 * width)) : width;
    } else if (primitive == EDGE_AGGREGATE) {
        rule.terms = width;
    } else if (primitive == EDGE_MAP || primitive == EDGE_FILTER) {
        rule.terms = (uint8_t)(width + below(4));
    }
    if (primitive == EDGE_BEFORE || primitive == EDGE_SINCE || primitive == EDGE_JOIN) {
        rule.source[rule.sources++] = below(4) == 0 ? EDGE_CARRIED + 1 : 1;
    }
    return rule;
}

static void put_terms(const struct edge_rule *rule) {
    bool computes = rule->primitive == EDGE_MAP || rule->primitive == EDGE_FILTER;
    size_t width = rule->primitive == EDGE_JOIN ? rule->width / 2U : rule->width;
    for (size_t i = 0; i < rule->terms; i++) {
        struct edge_term term = {.op = 1 + below(EDGE_REAL_DIVIDE)};
        size_t columns = width + (computes ? i : 0) + rarely();
        term.op = rule->primitive == EDGE_AGGREGATE && i == 0 && below(2) ? EDGE_KEY : term.op;
        term.a = below(columns);
        term.b = below(columns);
        term.x = any_cell();
        term.y = any_cell();
        put(&term, sizeof term);
    }
}

static void start(void) {
    struct edge_grant_header header = {.version = EDGE_VERSION};
    struct edge_grant grant = {.serial = !rarely(),
                               .memory_bytes = 128U * below(256),
                               .pad_rows = 1U + below(4),
                               .sensors = 1 + below(2),
                               .rules = 4 + below(RULES_MAX - 3)};
    grant.ingress_bytes = grant.memory_bytes / 2;
    put(&header, sizeof header);
    put(&grant, sizeof grant);
    put_zeros((size_t)grant.sensors * EDGE_KEY_BYTES);
    uint8_t width = 1 + below(4);
    struct edge_rule rules[RULES_MAX] = {
        {EDGE_INGRESS, width},
        {EDGE_WATERMARK, 1},
        {EDGE_CONCATENATE, width, .sources = 1 + below(2), .source = {0, EDGE_CARRIED + 2}}};
    for (size_t i = 3; i < grant.rules; i++) {
        rules[i] = any_rule(rules, i);
    }
    put(rules, grant.rules * sizeof *rules);
    for (size_t i = 0; i < grant.rules; i++) {
        put_terms(&rules[i]);
    }
    put_zeros(EDGE_TAG_BYTES);
    send(EDGE_START, true);
}

static void send_batch(void) {
    struct edge_batch batch = {EDGE_VERSION, fake.run ? fake.run->grant.rules[0].width : 1,
                               .rows = below(80)};
    if (fake.run) {
        batch.sensor = below(fake.run->grant.head->sensors);
        const struct sensor *sensor = &fake.run->sensors[batch.sensor];
        batch.sequence = sensor->sequence + 1 + (sensor->has_sent ? 0 : below(2));
        batch.nonce[0] = (uint8_t)batch.sequence;
        memcpy(batch.previous, sensor->nonce, sizeof batch.previous);
        batch.watermark = below(4) == 0 ? any_cell() : sensor->watermark;
    }
    put(&batch, sizeof batch);
    for (size_t i = 0; i < (size_t)batch.rows * batch.width; i++) {
        int64_t cell = any_cell();
        put(&cell, sizeof cell);
    }
    put_zeros(EDGE_TAG_BYTES);
    message[message_size - EDGE_TAG_BYTES] = rarely();
    send(EDGE_INGEST, false);
}

/* Mostly the call that the round has next, with the arrays for it. */
static struct edge_call next_call(void) {
    const struct run *run = fake.run;
    struct edge_call call = {EDGE_VERSION, run->round.rule + 1, .after = any_reference()};
    const struct edge_rule *rule = &run->grant.rules[call.rule % run->grant.head->rules];
    for (size_t i = 0; i < rule->sources; i++) {
        struct made made = run->round.made[rule->source[i]];
        for (uint64_t left = made.count; left > 0 && call.inputs < EDGE_INPUTS_MAX; left--) {
            call.input[call.inputs++] = reference_of(made.last + 1 - left);
        }
    }
    if (rarely()) {
        call.inputs = below(4);
        call.input[below(4)] = any_reference();
    }
    if (rarely()) {
        call.rule = below(2) ? EDGE_NO_RULE : below(RULES_MAX);
    }
    call.release = below(8) == 0 ? below(1U << call.inputs) : 0;
    return call;
}

static enum edge_status send_emit(uint8_t rule, uint64_t input) {
    struct edge_emit request = {EDGE_VERSION, rule, .input = input};
    request.release = below(2);
    request.stop = rarely();
    put(&request, sizeof request);
    return send(EDGE_EMIT, request.release);
}

/* False if it was refused. */
static bool send_call(void) {
    struct edge_call call = next_call();
    const struct grant *grant = &fake.run->grant;
    uint8_t primitive = call.rule < grant->head->rules ? grant->rules[call.rule].primitive : 0;
    enum edge_status status;
    if (primitive == EDGE_EGRESS) {
        status = send_emit(call.rule, call.input[0]);
    } else {
        put(&call, sizeof call);
        status = send(EDGE_RUN, call.release != 0);
    }
    primitive_counts[primitive] += status == EDGE_OK;
    return status == EDGE_OK;
}

static void send_release(void) {
    struct edge_call call = {EDGE_VERSION, EDGE_NO_RULE, .inputs = 2, .release = 3};
    call.input[0] = any_reference();
    call.input[1] = any_reference();
    put(&call, sizeof call);
    send(EDGE_RUN, true);
}

/* Fills the trail with refusals. */
static void send_flood(void) {
    for (size_t i = 0; i < EDGE_RECORDS_MAX; i++) {
        size_t size = 0;
        edge_invoke(edge, 0, message, 0, message, &size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tape = (struct shared){data, size};
    fake = (struct fake){0};
    edge = edge_open(NULL);
    /* A round cannot go past a rule that is always refused, so a new run follows a few refusals. */
    unsigned refusals = 0;
    while (tape.size > 0) {
        uint8_t choice = below(256);
        if (refusals > 3 || (!fake.run && choice < 200)) {
            refusals = 0;
            enrol();
            start();
        } else if (choice < 1) {
            send_flood();
        } else if (choice < 10) {
            send_emit(rarely() ? below(RULES_MAX) : EDGE_NO_RULE, any_reference());
        } else if (choice < 16) {
            send_release();
        } else if (!fake.run || choice < (fake.run->round.rule == 0 ? 160 : 20)) {
            send_batch();
        } else {
            refusals += !send_call();
        }
    }
    edge_close(edge);
    return 0;
}
