"""The HTTP side: the OTLP receiver, the API and the console."""
