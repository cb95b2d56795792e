"""Trains a network: one loop, with trials or evolution strategies as its learner."""
