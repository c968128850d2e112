package keyspace

// HomesOf covers the lanes that hold a tenant's keys, which are all but those of stripes.
func HomesOf(tenant Tenant) Range {
	return Range{Start: Encode(tenant, 0, nil), End: Encode(tenant, FirstStripe, nil)}
}
