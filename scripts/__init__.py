"""The tools behind the Makefile. Run the Python ones from the top folder, as in `python3 -m scripts.bench`."""
