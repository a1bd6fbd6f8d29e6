"""A cell as a tool: finding it in a reply, running it as a transaction and answering what it asks of the host."""
