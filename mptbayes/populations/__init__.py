"""How parameters vary between participants, and data simulated from that."""
