"""How often each p value, interval, verdict and ranking errs under default settings."""
