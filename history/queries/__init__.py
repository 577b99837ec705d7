"""The queries: their parameters, SQL, results and output formats."""
