package testcluster

// Readdress gives a node that is down a new address. Nothing answers at the old one.
func (c *Cluster) Readdress(i int) {
	c.t.Helper()
	port, err := c.network.listen(i)
	if err != nil {
		c.t.Fatal(err)
	}
	c.ports.Go(port.serve)
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.machines[i]
	c.machines[i] = &machine{port: port, logs: old.logs, conn: c.dial(port), disk: old.disk, id: old.id}
	c.t.Cleanup(func() {
		_ = old.conn.Close()
		_ = old.port.listener.Close()
	})
}

// Sever cuts two nodes off from each other until Heal. Both still reach all others.
func (c *Cluster) Sever(a, b int) {
	c.network.cutLink(link{a, b})
	c.network.cutLink(link{b, a})
}

// Log returns the end of what a node has logged, over all its runs.
func (c *Cluster) Log(i int) string { return c.machine(i).logs.String() }
