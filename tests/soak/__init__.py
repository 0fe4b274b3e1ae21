"""`./dev soak`: one daemon, clients of every kind, and one fault after another."""
