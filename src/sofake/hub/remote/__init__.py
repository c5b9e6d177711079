"""All that talks to the Hub during a push."""
