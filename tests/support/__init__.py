"""What several test modules need, other than clients and brokers."""
