"""What operators are told of holders and waiters: stacks, deadlocks, traces and long waits."""
