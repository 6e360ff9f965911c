"""From tables to counts that are matched to a model's categories."""
