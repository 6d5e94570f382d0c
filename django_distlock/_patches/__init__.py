"""Every change to another library's objects, in a file for each library."""
