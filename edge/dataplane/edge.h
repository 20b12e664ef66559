/* The interface of the trusted data plane: its entry points, byte formats and refusals.
 *
 * Numbers are little-endian, no struct has hidden padding, and `zero` fields must be 0.
 *
 * Three parties have X25519 keys: the data plane, its owner (who also collects the results), and
 * each sensor. Two of them share the AES-256-GCM key
 *
 *     SHA-256(00 00 00 01 | X25519 secret | label | context)
 *
 * which is the one-step derivation of NIST SP 800-56C. The label has 16 bytes, padded with zeros,
 * and the context 32. Each sealed message is a clear header, which is the associated data, then
 * the ciphertext, then a tag of 16 bytes.
 */
#ifndef EDGE_H
#define EDGE_H

#include <stddef.h>
#include <stdint.h>

enum {
    EDGE_VERSION = 1,
    EDGE_KEY_BYTES = 32,
    EDGE_DIGEST_BYTES = 32,
    EDGE_NONCE_BYTES = 12,
    EDGE_TAG_BYTES = 16,
    EDGE_SIGNATURE_BYTES = 64,
    EDGE_SENSORS_MAX = 256,
    EDGE_RULES_MAX = 128,
    EDGE_TERMS_MAX = 1024,     /* In a grant. */
    EDGE_RULE_TERMS_MAX = 192, /* In one rule. */
    EDGE_WIDTH_MAX = 64,
    EDGE_INPUTS_MAX = 14,
    EDGE_CALLS_MAX = 128,   /* In one request. */
    EDGE_ARRAYS_MAX = 1024, /* Alive at a time. */
    EDGE_RECORDS_MAX = 512, /* In one block. */
    EDGE_MEMORY_MAX = 1 << 30,
};

/* ---- Entry points ---- */

enum edge_command {
    EDGE_ENROL = 1, /* edge_enrolment -> edge_identity. Repeating it changes nothing. */
    EDGE_START,     /* A sealed grant -> nothing. Begins a run, and abandons any other. */
    EDGE_INGEST,    /* A sealed batch -> a reference (8 bytes). */
    EDGE_RUN,       /* edge_call[] -> a reference for each call that ran, up to a refused one. */
    EDGE_EMIT,      /* edge_emit -> a block. */
};

/* A refused call changes nothing, and adds a record to the trail unless it says otherwise. */
enum edge_status {
    EDGE_OK,
    EDGE_MALFORMED,     /* Wrong size, version, command or field. */
    EDGE_NOT_READY,     /* Not enrolled, or no run has begun. No record. */
    EDGE_OTHER_OWNER,   /* Enrolled already, by another key. */
    EDGE_NOT_AUTHENTIC, /* The tag is wrong. */
    EDGE_OLD_GRANT,     /* A grant with a higher serial number has run. */
    EDGE_OUT_OF_ORDER,  /* Not the sensor's next batch, or its watermark goes back. */
    EDGE_BAD_REFERENCE, /* Forged, released, or from another run. */
    EDGE_NOT_GRANTED,   /* Not what the round does next, or not with the arrays for that. */
    EDGE_MEMORY_FULL,   /* Release arrays, then repeat the call. */
    EDGE_TRAIL_FULL,    /* Emit a block, then repeat the call. No record. */
    EDGE_SHORT_BUFFER,  /* Repeat it with an output of `*output_size` bytes. No record. */
    EDGE_PLATFORM,      /* Storage or cryptography failed. */
    EDGE_TOO_LARGE,     /* The batch's rows take more than the grant's `ingress_bytes`. */
};

struct edge;
struct platform;

struct edge *edge_open(struct platform *platform);
void edge_close(struct edge *edge);

/* Not reentrant. Another processor may change both buffers at any time: each input byte is read
 * once, and no output byte is read. `*output_size` is the buffer's size, then the answer's. */
enum edge_status edge_invoke(struct edge *edge, uint32_t command, const void *input,
                             size_t input_size, void *output, size_t *output_size);

/* ---- Enrolment: done once, while the gateway is still trusted ---- */

struct edge_enrolment {
    uint8_t version, zero[7];
    uint8_t owner[EDGE_KEY_BYTES];
};

struct edge_identity {
    uint8_t version, zero[7];
    uint8_t owner[EDGE_KEY_BYTES];
    uint8_t exchange[EDGE_KEY_BYTES]; /* X25519 */
    uint8_t signing[EDGE_KEY_BYTES];  /* Ed25519 */
};

/* ---- Arrays ----
 *
 * An array is rows of up to EDGE_WIDTH_MAX int64 cells. Column 0 is the time, in nanoseconds.
 * A "real" cell has the bits of a float64's magnitude, negated if the number is negative. Reals
 * therefore compare as their cells do. Only the rules know which columns are real. */

#define EDGE_MISSING INT64_MIN
#define EDGE_NULL (INT64_MIN + 1)        /* JSON's null. Every higher cell is a number. */
#define EDGE_END INT64_MAX               /* The watermark after the last reading. */
#define EDGE_TIME_MAX (INT64_C(1) << 62) /* Readings' times, and durations, are nearer to 0. */

/* ---- Grants: the owner's list of sensors, and of the calls that the control plane may make ----
 *
 * Sealed by the owner, with the label "edge grant" and a context of zeros. The plaintext is
 * edge_grant, each sensor's public key, each edge_rule, and then all the rules' edge_terms.
 *
 * A run goes in rounds. A round takes any batches, and then calls every other rule once, in order,
 * on exactly the arrays that its sources made. So the control plane chooses when a round begins,
 * but cannot have a row left out or counted twice, from which it could work out readings. */

struct edge_grant_header {
    uint8_t version, zero[3];
    uint8_t nonce[EDGE_NONCE_BYTES]; /* Random. */
};

struct edge_grant {
    uint64_t serial;
    uint32_t memory_bytes;  /* The budget for all arrays, and for the primitives' scratch space. */
    uint32_t ingress_bytes; /* At most half of that. While arrays take as much, batches wait. */
    uint32_t pad_rows;      /* Results are padded to a multiple of this, and never to none. */
    uint16_t sensors, rules;
    uint8_t definition[EDGE_DIGEST_BYTES]; /* For the verifier. */
    uint8_t layout[EDGE_DIGEST_BYTES];     /* Names the columns of readings: see edge_batch. */
};

enum { EDGE_CARRIED = EDGE_RULES_MAX };

/* A rule is a primitive with all of its parameters. */
struct edge_rule {
    uint8_t primitive;
    uint8_t width; /* Of its output. */
    uint8_t terms, sources;
    uint8_t zero[6];
    /* Its inputs, in order. n is all that rule n has made in this round, and EDGE_CARRIED + n all
     * that it made in the last. A run's first round has no last. */
    uint8_t source[EDGE_INPUTS_MAX];
};

struct edge_term {
    uint8_t op, a, b, zero[5];
    int64_t x, y;
};

/* Each primitive keeps the order of rows unless it says otherwise. W is an array from
 * EDGE_WATERMARK. An output is as wide as the input unless it says otherwise. */
enum edge_primitive {
    /* Rule 0, and no other. It stands for EDGE_INGEST, and gives the readings' width. */
    EDGE_INGRESS = 1,
    /* () -> W: one cell, the lowest of the sensors' watermarks. EDGE_MISSING until all have one. */
    EDGE_WATERMARK,
    /* (any number of arrays) -> their rows. */
    EDGE_CONCATENATE,
    /* (any number of arrays) -> their rows, in stable ascending order of each term's column `a`.
     * Inputs that are in order already are merged, in linear time. */
    EDGE_SORT,
    /* (array, W) -> the rows with time + x < W, and for EDGE_SINCE the others. One term. */
    EDGE_BEFORE,
    EDGE_SINCE,
    /* (array) -> the rows with time - x later than every reading that the run skipped, by not
     * beginning with a sensor's first batch. One term, whose x is unsigned. If each row sums up the
     * readings of x before it, this drops those that may lack some. */
    EDGE_COMPLETE,
    /* (array) -> each row once for each window that holds it, earliest first, with the window's
     * end - 1 as its time. One term: windows are x long, and one starts at each multiple of y.
     * With x = 0 there is one window, which ends at EDGE_END. */
    EDGE_SEGMENT,
    /* (array) -> the rows for which the last term, an edge_operation, is 1. */
    EDGE_FILTER,
    /* (array) -> for each row, the values of the last `width` terms, which are edge_operations. */
    EDGE_MAP,
    /* (array) -> a row for each group, in the order of their first rows, with a cell for each
     * term, an edge_aggregate. The EDGE_KEY terms come first. */
    EDGE_AGGREGATE,
    /* (left, right) or (left, right, W), both in order of time -> a row for each pair with equal
     * keys whose times are at most x apart, and not both before W: the later time, the left
     * row, the right row. The first term has x. Each further one names a key's column on the left
     * (a) and right (b). A missing key pairs with nothing. First come the pairs whose right row is
     * not the later, by left row, and then the rest, by right row. */
    EDGE_JOIN,
    /* For EDGE_EMIT: the array that may leave. */
    EDGE_EGRESS,
};

/* `a` and `b` number the row's cells and, after those, the values of the earlier terms. Arithmetic
 * on a cell that is no number gives EDGE_MISSING, as does a real that is not finite. So does an
 * integer that overflows, and the record counts it. */
enum edge_operation {
    EDGE_COPY = 1, /* a */
    EDGE_CONSTANT, /* x */
    EDGE_BETWEEN,  /* 1 if x <= a <= y, else 0. So `not a` is a between 0 and 0. */
    EDGE_AND,
    EDGE_OR,
    EDGE_ADD,
    EDGE_SUBTRACT,
    EDGE_MULTIPLY,
    EDGE_TO_REAL, /* a */
    EDGE_REAL_ADD,
    EDGE_REAL_SUBTRACT,
    EDGE_REAL_MULTIPLY,
    EDGE_REAL_DIVIDE,
};

/* Of column `a`. From EDGE_SUM on they take its numbers, and give EDGE_MISSING if it has none. */
enum edge_aggregate {
    EDGE_KEY = 1,
    EDGE_COUNT,    /* Of the cells that are at least x: EDGE_MISSING counts rows. */
    EDGE_DISTINCT, /* How many different cells, other than EDGE_MISSING. */
    EDGE_SUM,      /* EDGE_MISSING if it overflows, and the record counts it. */
    EDGE_SUM_HIGH, /* The exact sum is high * 2^32 + low. These two never overflow. */
    EDGE_SUM_LOW,
    EDGE_MEAN, /* A real: the exact sum over the count, correctly rounded. */
    EDGE_MIN,
    EDGE_MAX,
    EDGE_MEDIAN,     /* A real: the middle number, or half of each of the middle two. */
    EDGE_MEDIAN_LOW, /* The middle number, or the lower of the two. */
    EDGE_TOP,        /* Cell `b` of the row with the x-th largest, from 0. Of equals, the first. */
};

/* ---- Batches ----
 *
 * Sealed by a sensor, with the label "edge batch" and the grant's `layout` as the context. The
 * plaintext is the rows. A row whose time is EDGE_MISSING is padding. One that is behind the
 * watermark of the sensor's previous batch, or out of range, is dropped and counted. */

struct edge_batch {
    uint8_t version, width;
    uint16_t sensor; /* Its place in the grant. */
    uint32_t rows;
    uint64_t sequence;               /* From 1. A run takes any at first, then only the next. */
    int64_t watermark;               /* This batch has no later time, and the next no earlier. */
    int64_t sealed_ns;               /* By the sensor's clock. */
    uint8_t nonce[EDGE_NONCE_BYTES]; /* Random. */
    uint32_t set_aside; /* How many readings the sensor itself left out, as late or unusable. */
    /* The nonce of the batch before, or zeros. A sensor that is restored from a backup uses numbers
     * again, and a mix of its old and new batches could leave readings out. */
    uint8_t previous[EDGE_NONCE_BYTES];
    uint32_t waited_ms; /* For the gateway to take earlier batches, since the last was sealed. */
};

/* ---- Calls ----
 *
 * A reference is a random number above EDGE_CALLS_MAX. In its place, n from 1 to EDGE_CALLS_MAX
 * means the output of the request's n-th call. */

enum { EDGE_NO_RULE = 255 };

struct edge_call {
    uint8_t version;
    uint8_t rule; /* With EDGE_NO_RULE the call only releases, and its answer is 0. */
    uint8_t inputs;
    uint8_t zero[3];
    uint16_t release; /* Bit n: input n is released once the call has succeeded. */
    uint64_t after;   /* A hint, or 0: the output will be released soon after this array. */
    uint64_t input[EDGE_INPUTS_MAX];
};

struct edge_emit {
    uint8_t version;
    uint8_t rule; /* An EDGE_EGRESS rule, or EDGE_NO_RULE for a block of records alone. */
    uint8_t release;
    uint8_t stop; /* 1 ends the run. */
    uint8_t zero[4];
    uint64_t input;
};

/* ---- Blocks: the audit trail and the results, in one chain ----
 *
 * Sealed for the owner, with the label "edge block" and `run` as the context. The nonce is
 * `number`, then four zeros. An Ed25519 signature follows the tag. It is over the block's hash, the
 * SHA-256 of all the block's bytes before it.
 *
 * The plaintext is the results' rows, with rows of zeros as padding, and then the records by
 * column: each edge_field in turn, for all records. A value is its difference from the one above
 * (or from 0), modulo 2^64, in zigzag LEB128. But the fields from EDGE_ROWS on depend on readings,
 * so they are plain uint32, and a block's size does not depend on them. Last come the inputs of
 * all records, as one more column of differences. */

struct edge_block {
    uint8_t version;
    uint8_t width; /* Of the results, or 0. */
    uint16_t records;
    uint32_t padded_rows;  /* The EDGE_EGRESSED record has the true number. */
    uint32_t sealed_bytes; /* Of the ciphertext, without its tag. */
    uint32_t zero;
    uint64_t runs;   /* How many runs have begun, this one included. Kept in secure storage. */
    uint64_t number; /* From 0 in each run. */
    uint8_t run[EDGE_DIGEST_BYTES]; /* Random, so no key repeats even if storage is rolled back. */
    uint8_t previous[EDGE_DIGEST_BYTES]; /* The last block's hash, or the sealed grant's SHA-256. */
};

enum edge_kind {
    EDGE_STARTED = 1,
    EDGE_INGESTED,
    EDGE_RAN, /* A primitive, EDGE_WATERMARK included. */
    EDGE_EGRESSED,
    EDGE_REFUSED,
    EDGE_STOPPED,
};

/* A field that does not apply to a record is 0. */
enum edge_field {
    EDGE_KIND,
    EDGE_SUBJECT,   /* The sensor, the rule, or the refusal's edge_status. */
    EDGE_CLOCK_US,  /* When it was done, since the run began, by the secure world's clock. */
    EDGE_ARRAY,     /* The output. Arrays are numbered from 1 in each run. */
    EDGE_INPUTS,    /* How many. */
    EDGE_SEQUENCE,  /* Of a batch. */
    EDGE_MARK,      /* The watermark of a batch, or that which EDGE_WATERMARK gave. */
    EDGE_SEALED_NS, /* Of a batch. */
    EDGE_SET_ASIDE, /* Of a batch. */
    EDGE_WAITED_MS, /* Of a batch. */
    EDGE_ROWS,      /* Of the output, or the results. */
    EDGE_LOST,      /* Rows that ingress dropped, or integers that overflowed. */
    EDGE_FIELDS,
};

#endif
