"""Sessions, with their generations, events, deadlines and relay tickets."""
