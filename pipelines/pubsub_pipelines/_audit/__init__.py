"""The audit trail: records of a run, their signed chain, and the verifier."""
