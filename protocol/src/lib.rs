//! Bytes to requests, replies to bytes. Knows nothing of sockets or keys.
