"""Sessions at work: their owner, the loop and recovery."""
