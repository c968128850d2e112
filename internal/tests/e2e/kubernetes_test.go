//go:build system && linux

package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// kubectlStandIn makes each secret a directory, and ignores other commands.
const kubectlStandIn = `kubectl() {
  [ "${4-}" = secret ] || return 0
  mkdir "$6"
  for flag in "${@:7}"; do cp "${flag#--from-file=}" "$6"; done
}
HOME=$PWD
`

// deployKubernetes follows the guide as far as applying the manifests, and returns the pods without starting them.
func deployKubernetes(t *testing.T) (nodes []*pod, job *pod) {
	namespace, objects := readManifests(t)
	set := objects["StatefulSet/heatsink"].Spec
	service, budget := objects["Service/"+set.ServiceName].Spec, objects["PodDisruptionBudget/heatsink"].Spec
	// The test starts all pods together and always resolves their names, which Kubernetes does only if told to.
	if set.PodManagementPolicy != "Parallel" || service.ClusterIP != "None" || !service.PublishNotReady || budget.MaxUnavailable != 1 {
		t.Fatalf("the manifests do not start pods together, name unready ones and evict one at a time: %+v", objects)
	}
	for _, selector := range []map[string]string{set.Selector.MatchLabels, service.Selector.Labels, budget.Selector.MatchLabels} {
		if !maps.Equal(selector, set.Template.Metadata.Labels) {
			t.Errorf("the selector %v is not that of the nodes", selector)
		}
	}
	k := &kubelet{site: newSite(t, set.Replicas), image: buildImage(t), namespace: namespace, secrets: t.TempDir()}
	if security := set.Template.Spec.SecurityContext; security.User == 0 || k.image.user != fmt.Sprint(security.User, ":", security.Group) {
		t.Errorf("the image runs as %s, and the pods as %+v", k.image.user, security)
	}
	guide, err := os.ReadFile(filepath.Join(repository, "docs/guides/kubernetes.md"))
	if err != nil {
		t.Fatal(err)
	}
	if output, err := k.shell(k.secrets, kubectlStandIn+string(regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(guide)[1])); err != nil {
		t.Fatalf("the guide's commands ended with %v: %s", err, output)
	}
	var hosts strings.Builder
	for i := range set.Replicas {
		p := &pod{kubelet: k, name: fmt.Sprint("heatsink-", i), machine: fmt.Sprint("10.0.0.", i+1), template: set.Template}
		fmt.Fprintf(&hosts, "%s %s.%s.%s.svc\n", p.machine, p.name, set.ServiceName, namespace)
		nodes = append(nodes, p)
	}
	mustRun(t, k.image.root, "sh", "-c", `umask 022; mkdir etc; printf %s "$0" > etc/hosts`, hosts.String())
	return nodes, &pod{kubelet: k, name: "heatsink-init", machine: "desk", template: objects["Job/heatsink-init"].Spec.Template}
}

func TestTheKubernetesManifestsWork(t *testing.T) {
	t.Parallel()
	nodes, job := deployKubernetes(t)
	probes := nodes[0].container()
	// kvctl runs a command in the job's container, through one node.
	kvctl := func(through *pod, args ...string) string {
		t.Helper()
		cmd := job.command()
		for i, arg := range cmd.Args {
			cmd.Args[i] = strings.Replace(arg, "--endpoints=heatsink-0", "--endpoints="+through.name, 1)
		}
		at := slices.Index(cmd.Args, "init")
		cmd.Args = slices.Replace(cmd.Args, at, at+2, args...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("kvctl %.40q ended with %v: %s", args, err, output)
		}
		return string(output)
	}
	awaitReady := func() {
		t.Helper()
		for _, p := range nodes {
			p.await("is ready", probes.Readiness)
		}
	}

	t.Log("the pods live, but are not ready until the job has founded the cluster")
	for _, p := range nodes {
		p.start()
	}
	for _, p := range nodes {
		p.await("has started", probes.Startup)
		p.await("lives", probes.Liveness)
		if ready, body := p.probe(probes.Readiness); ready || !strings.Contains(body, "kvctl init") {
			t.Fatalf("before the job, %s says %q", p.name, body)
		}
	}
	for _, want := range []string{"Founded", "nothing to do"} {
		if output, err := job.command().CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
			t.Fatalf("the job ended with %v and %q; want %q", err, output, want)
		}
	}
	awaitReady()

	t.Log("a pod that has lost its volume serves at once, but holds a rollout until it is refilled")
	wiped, next := nodes[2], nodes[1]
	for i := range 52 { // 6 MiB, of which snapshot-rate lets the first 4 through at once
		noise := make([]byte, 90<<10)
		_, _ = rand.Read(noise) // it never fails
		kvctl(next, "put", fmt.Sprint("crate-", i), base64.StdEncoding.EncodeToString(noise))
	}
	kvctl(next, "config", "set", "snapshot-rate", "64KiB")
	wiped.stop(syscall.SIGKILL)
	if err := os.RemoveAll(wiped.volume("data")); err != nil {
		t.Fatal(err)
	}
	wiped.start()
	plain := probes.Readiness
	plain.Get.Path = "/readyz"
	wiped.await("serves", plain)
	eventually(t, "the probe says what it waits for", func() bool {
		ready, body := wiped.probe(probes.Readiness)
		if ready {
			t.Fatal("the probe passes while the node is empty")
		}
		return strings.Contains(body, "being filled")
	})
	if ready, body := next.probe(probes.Readiness); !ready {
		t.Errorf("meanwhile %s is not ready either: %s", next.name, body)
	}
	kvctl(next, "config", "set", "snapshot-rate", "default")
	wiped.await("is refilled", probes.Readiness)

	t.Log("the rollout goes on at once, and the refilled pod is half of every majority")
	if code := next.stop(syscall.SIGTERM); code != 0 {
		t.Errorf("%s exited with %d after SIGTERM", next.name, code)
	}
	kvctl(wiped, "put", "melon", "ripe")
	next.start()
	next.await("has caught up", probes.Readiness)

	t.Log("all pods restart")
	for _, p := range nodes {
		p.stop(syscall.SIGKILL)
	}
	for _, p := range nodes {
		p.start()
	}
	awaitReady()
	if got := kvctl(next, "get", "melon"); got != "ripe" {
		t.Errorf("melon is %q", got)
	}
}
