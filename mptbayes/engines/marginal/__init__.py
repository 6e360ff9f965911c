"""The latent-trait model by marginal maximum likelihood."""
