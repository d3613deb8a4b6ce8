"""Failures in other processes of this machine: ranks, pools, loaders' workers and scripts."""
