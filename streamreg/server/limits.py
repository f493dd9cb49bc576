"""What HTTP clients may take from a job. docs/http.md explains each."""

MAX_BODY_BYTES = 4 << 20
MAX_EVENTS = 10_000
MAX_ANSWER_BYTES = 32 << 20
MAX_UNKNOWN_FIELDS = 256

MAX_CONNECTIONS = 512
CLIENT_SECONDS = 30.0
"""To send a request, or to read an answer."""
ANSWER_SECONDS = 30.0
"""To wait for a turn and work out the answer."""

SMALL_BODY_BYTES = 64 << 10
"""Such requests never wait behind larger ones, and only the number of connections limits them."""
MAX_HELD_BYTES = 128 << 20
"""Of all larger bodies together."""
MAX_BUFFERED_BYTES = 128 << 20
"""Of all unread answers together."""
