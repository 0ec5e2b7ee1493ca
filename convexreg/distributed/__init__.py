"""Rows and candidates on Dask. The driver stays on the client, and receives statistics of the rows."""
