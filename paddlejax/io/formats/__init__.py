"""Private: readers and writers of Paddle's file formats."""
