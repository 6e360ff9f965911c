"""Functions of several fits or methods: Bayes factors, rankings, the multiverse and pooling."""
