"""Landing what a session changed: a commit, a pull request, and watching its checks and reviews."""
