"""Every change that is made to another library's objects, with a file for each library."""
