"""Finding scenarios, and answering what they ask about a subject."""
