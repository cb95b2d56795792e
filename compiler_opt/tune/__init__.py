"""Makes the best policy for one program: trains, searches, checks and saves."""
