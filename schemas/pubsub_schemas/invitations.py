"""What a credential or an invitation has by default and at most, for routes and commands alike."""

_DAY_S = 86400

DEFAULT_ROLES = ("publish", "subscribe")
TERM_DEFAULT_S, TERM_MAX_S = 90 * _DAY_S, 20 * 365 * _DAY_S  # Of a credential.
LIFETIME_DEFAULT_S, LIFETIME_MAX_S = 7 * _DAY_S, 30 * _DAY_S  # Of an invitation's code.
