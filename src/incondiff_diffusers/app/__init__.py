"""The browser app. `server` isolates Gradio before it is imported, so this file imports nothing."""
