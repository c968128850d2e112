package keyspace

import "testing"

func TestOnlyDatabasesOneToFifteenAreNumberedTenants(t *testing.T) {
	for n := range Databases {
		tenant := Tenant("shop").Database(n)
		if owner, database := tenant.Owner(); owner != "shop" || database != n || NumberedRange("shop").Contains(Encode(tenant, 255, nil)) != (n > 0) {
			t.Errorf("%s is database %d of %s", tenant, database, owner)
		}
	}
	for _, name := range []Tenant{"shop:", "shop:0", "shop:16", "shop:01", "shop:+1", "shop:-1", "shop:1:1"} {
		if owner, database := name.Owner(); owner != name || database != 0 {
			t.Errorf("%s is database %d of %s", name, database, owner)
		}
	}
}
