"""The published loop, which coevolves points, hosts and symbionts."""
