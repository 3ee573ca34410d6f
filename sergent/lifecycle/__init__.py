"""What Runs and Transactions share: progress, cancelling, the commit, the result and the record."""
