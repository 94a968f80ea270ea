"""What makes the models fast: compilation, vectors and threads. No statistics."""
