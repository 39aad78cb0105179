"""Private: Tensor, the recording of ops, and the tape. `dispatch.call` is the way in."""
