"""The half of the Spark layer that needs no PySpark: what tasks run, and how they are driven.

It takes and gives Arrow batches and bytes, so any processes can stand in for executors.
"""
