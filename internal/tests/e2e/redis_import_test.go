//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

func TestImportFromRedis(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	c, folder := startCluster(t, 1), createCertificates(t)
	files, tlsAddress := folder.Node(loopback), freeAddress(t)
	_, tlsPort, _ := net.SplitHostPort(tlsAddress)
	address := startValkey(t, "--requirepass", password,
		"--tls-port", tlsPort, "--tls-cert-file", files.Cert, "--tls-key-file", files.Key, "--tls-ca-cert-file", files.CA)
	valkey := resptest.Dial(t, address)
	valkey.Want("AUTH "+password, "+OK", "ACL SETUSER reader on >"+password+" ~* +@read +multi +exec +select +info", "+OK")

	// There are several pages of keys, and several batches of values.
	want := map[string]string{"empty": "", "\x00\xff\r\n": "\x00\xff\r\n", strings.Repeat("k", 4096): "longest"}
	for i := range 1200 {
		want[fmt.Sprint("page:", i)] = fmt.Sprint(i)
	}
	for i := range 9 {
		want[fmt.Sprint("large:", i)] = strings.Repeat(fmt.Sprint(i), 1<<20)
	}
	for key, value := range want {
		valkey.Do("SET", key, value)
	}
	began := time.Now()
	valkey.Want("EXPIRE page:1 3600", ":1", "PEXPIREAT page:2 9000000000000000000", ":1",
		"HSET cart:1 a 1", ":1", "HSET cart:2 a 1", ":1", "RPUSH jobs a", ":1", `SET "" v`, "+OK",
		"SET "+strings.Repeat("k", 4097)+" v", "+OK", "SETRANGE huge 1048576 v", ":1048577", "SELECT 3", "+OK", "SET three 3", "+OK")

	// imports runs a command that must not show the password, however it ends.
	imports := func(code int, mention string, args ...string) string {
		t.Helper()
		ran := c.kvctl(append([]string{"import"}, args...)...)
		if printed := ran.stdout + ran.stderr; ran.code != code || !strings.Contains(printed, mention) || strings.Contains(printed, password) {
			t.Fatalf("kvctl import %q gave %+v; want exit code %d, %q and no password", args, ran, code, mention)
		}
		return ran.stdout
	}
	url := "redis://reader:" + password + "@" + address
	t.Log(imports(0, "can be imported: 1,212 keys", url, "--check"))
	var report struct {
		Keys int
		Left []struct {
			Reason string
			Keys   int
		}
		OtherDatabases []int `json:"other_databases"`
	}
	err := json.Unmarshal([]byte(imports(0, `"jobs"`, url, "--tenant=shop", "--output=json")), &report)
	if got := fmt.Sprint(report); err != nil || got != "{1212 [{empty key 1} {hash 2} {key over 4 KiB 1} {list 1} {value over 1 MiB 1}] [3]}" {
		t.Errorf("the report is %s, %v", got, err)
	}
	connected, got := c.dial(), map[string]string{}
	lives := map[string]time.Duration{"page:1": time.Hour, "page:2": 100 * 365 * 24 * time.Hour}
	for _, item := range allItems(t, connected.Tenant("shop")) {
		got[item.Key] = string(item.Value)
		life, expires := lives[item.Key]
		if expires == item.ExpireTime.IsZero() || expires && item.ExpireTime.Sub(began.Add(life)).Abs() > patience {
			t.Errorf("%q expires at %s", item.Key, item.ExpireTime)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("the %d keys that were imported differ from the server's %d strings", len(got), len(want))
	}

	secure, admin := "rediss://"+tlsAddress+"/3", folder.Admin()
	imports(3, "certificate", secure)
	imports(3, "NOAUTH", "redis://"+address)
	imports(3, "WRONGPASS", "redis://:"+password+"3@"+address)
	imports(2, "the URL is not", "redis://:"+password+"/@"+address)
	c.kvctlEnv = []string{"REDISCLI_AUTH=" + password}
	imports(0, "imported 1 key (6 B) from "+secure+" into tenant default:3", secure, "--redis-ca", admin.CA, "--redis-cert", admin.Cert, "--redis-key", admin.Key)
	if value := c.ok("get", "three", "--tenant=default:3"); value != "3" {
		t.Errorf("the key of database 3 is %q", value)
	}
}
