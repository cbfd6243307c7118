"""Calling one oracle: transports, deadline, breaker and pin watch. Every failure leaves here as a reason."""
