#include "order.h"

#include <string.h>

enum { WORD_BITS = 64, RUNS_MAX = 16 };

uint64_t *take_order(struct job *job, size_t rows) {
    uint64_t *order = take_scratch(job, rows);
    for (size_t i = 0; order && i < rows; i++) {
        order[i] = i;
    }
    return order;
}

static size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

/* The length of the run at the start of `words`. It is `known`, unless that is 0. */
static size_t run_length(const uint64_t *words, size_t count, size_t known) {
    if (known > 0 || count == 0) {
        return at_most(known, count);
    }
    size_t length = 1;
    while (length < count && words[length - 1] < words[length]) {
        length++;
    }
    return length;
}

/* Sorts each four words, and the up to three that are left. */
static void sort_fours(uint64_t *words, size_t count) {
    size_t whole = count - (count % 4);
    for (size_t i = 0; i < whole; i += 4) {
        sort_four(words + i);
    }
    uint64_t rest[4] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    memcpy(rest, words + whole, (count - whole) * sizeof *words);
    sort_four(rest);
    memcpy(words + whole, rest, (count - whole) * sizeof *words);
}

/* A bottom-up merge sort. If the words are a few ascending runs, it merges just those. */
uint64_t *sort_words(uint64_t *words, uint64_t *spare, size_t count) {
    size_t runs = 1;
    for (size_t i = 1; i < count; i++) {
        runs += words[i - 1] > words[i];
    }
    size_t length = 0;
    if (runs > RUNS_MAX) {
        sort_fours(words, count);
        length = 4;
    }
    for (; runs > 1; length *= 2) {
        runs = 0;
        for (size_t done = 0; done < count; runs++) {
            size_t a = run_length(words + done, count - done, length);
            size_t b = run_length(words + done + a, count - done - a, length);
            merge_runs(words + done, a, words + done + a, b, spare + done);
            done += a + b;
        }
        uint64_t *merged = spare;
        spare = words;
        words = merged;
    }
    return words;
}

/* A column, read as unsigned keys that ascend in the wanted direction. */
struct column {
    const int64_t *cells;
    size_t stride;
    uint64_t flip;
    uint64_t low, high; /* Of the rows that were last scanned. */
};

static uint64_t key_of(const struct column *keys, uint64_t row) {
    return (uint64_t)keys->cells[row * keys->stride] ^ keys->flip;
}

/* Finds the keys' range, and returns whether they are in order already. */
static bool scan(struct column *keys, const uint64_t *order, size_t count) {
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t key = key_of(keys, order[i]);
        is_sorted &= key >= high;
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    keys->low = low;
    keys->high = high;
    return is_sorted;
}

/* Sorts words that have a key above and its position below, which makes the sort stable. Returns
 * how many of the keys' low bits did not fit and were ignored, or 0 if no rows tied without them.
 */
static int sort_by_high_bits(struct column keys, uint64_t *order, size_t count, uint64_t *words) {
    const int position_bits = WORD_BITS - __builtin_clzll(count);
    const int excess = position_bits - __builtin_clzll(keys.high - keys.low);
    const int ignored = excess > 0 ? excess : 0;
    for (size_t i = 0; i < count; i++) {
        words[i] = (key_of(&keys, order[i]) - keys.low) >> ignored << position_bits | i;
    }
    uint64_t *sorted = sort_words(words, words + count, count);
    bool has_ties = false;
    for (size_t i = 1; ignored > 0 && i < count; i++) {
        has_ties |= (sorted[i - 1] ^ sorted[i]) >> position_bits == 0;
    }
    for (size_t i = 0; i < count; i++) {
        sorted[i] = order[sorted[i] & ((UINT64_C(1) << position_bits) - 1)];
    }
    memcpy(order, sorted, count * sizeof *order);
    return has_ties ? ignored : 0;
}

bool order_by(const struct job *job, const struct table *table, size_t column,
              enum direction direction, uint64_t *order, size_t count) {
    struct column keys = {table->cells + column, table->width,
                          .flip =
                              direction == ASCENDING ? (uint64_t)INT64_MIN : (uint64_t)INT64_MAX};
    /* Even for rows that are in order. The caller sees what fits, and must not learn that too. */
    if (!has_room(job, 2 * count)) {
        return false;
    }
    if (scan(&keys, order, count)) {
        return true;
    }
    uint64_t *words = (uint64_t *)job->next;
    const uint64_t low = keys.low;
    const int ignored = sort_by_high_bits(keys, order, count, words);
    /* Rows that tied differ in those bits alone, which are few enough to fit. */
    for (size_t start = 0, end = 0; ignored > 0 && start < count; start = end) {
        uint64_t high_bits = (key_of(&keys, order[start]) - low) >> ignored;
        while (end < count && (key_of(&keys, order[end]) - low) >> ignored == high_bits) {
            end++;
        }
        if (!scan(&keys, order + start, end - start)) {
            sort_by_high_bits(keys, order + start, end - start, words);
        }
    }
    return true;
}
