"""Users' whole models: reading them, stepping through them, lifting, cutting, tracing and casting."""
