"""From graded rows to a verdict: is there a threshold at which the oracle should override the own answer?"""
