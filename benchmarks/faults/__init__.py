"""Kills, freezes and starves a running installation, and checks that nothing is lost: python -m benchmarks.faults"""
