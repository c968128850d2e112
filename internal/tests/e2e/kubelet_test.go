//go:build system && linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// This file stands in for a container engine and a kubelet, as far as the Dockerfile and the manifests need one.

const repository = "../../.."

// manifest has the fields of Kubernetes objects that the test goes by.
type manifest struct {
	Kind      string
	Metadata  struct{ Name string }
	Namespace string
	Resources []string
	Spec      struct {
		Replicas            int
		ServiceName         string `yaml:"serviceName"`
		PodManagementPolicy string `yaml:"podManagementPolicy"`
		ClusterIP           string `yaml:"clusterIP"`
		PublishNotReady     bool   `yaml:"publishNotReadyAddresses"`
		MaxUnavailable      int    `yaml:"maxUnavailable"`
		Selector            struct {
			MatchLabels map[string]string `yaml:"matchLabels"`
			Labels      map[string]string `yaml:",inline"`
		}
		Template podTemplate
	}
}

type podTemplate struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		SecurityContext struct {
			User  int `yaml:"runAsUser"`
			Group int `yaml:"fsGroup"`
		} `yaml:"securityContext"`
		Containers []container
		Volumes    []struct {
			Name   string
			Secret struct {
				Name string      `yaml:"secretName"`
				Mode os.FileMode `yaml:"defaultMode"`
			}
		}
	}
}

type container struct {
	Command, Args []string
	Env           []struct {
		Name string
		From struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Ports     []containerPort
	Startup   httpProbe `yaml:"startupProbe"`
	Liveness  httpProbe `yaml:"livenessProbe"`
	Readiness httpProbe `yaml:"readinessProbe"`
	Mounts    []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

type containerPort struct {
	Name   string
	Number int `yaml:"containerPort"`
}

type httpProbe struct {
	Get struct{ Scheme, Port, Path string } `yaml:"httpGet"`
}

// readManifests returns the kustomization's namespace, and its objects by KIND/NAME.
func readManifests(t *testing.T) (namespace string, objects map[string]manifest) {
	read := func(name string) (all []manifest) {
		text, err := os.ReadFile(filepath.Join(repository, "docs/deploy/kubernetes", name))
		if err != nil {
			t.Fatal(err)
		}
		for document := range strings.SplitSeq(string(text), "\n---\n") {
			all = append(all, manifest{})
			if err := yaml.Unmarshal([]byte(document), &all[len(all)-1]); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		return all
	}
	kustomization, objects := read("kustomization.yaml")[0], map[string]manifest{}
	for _, name := range kustomization.Resources {
		for _, object := range read(name) {
			objects[object.Kind+"/"+object.Metadata.Name] = object
		}
	}
	return kustomization.Namespace, objects
}

// image is the result of the Dockerfile's last stage.
type image struct {
	root, user      string
	env, entrypoint []string
}

// goStandIn checks that the build's context has all the source, and then supplies the programs under
// test. Compiling them again with other flags would take minutes.
const goStandIn = `go() {
  [ "$1" = build ] || return 0
  while [ "$1" != -o ]; do shift; done
  out=$2; shift 2
  command go list -deps "$@" > /dev/null && mkdir -p "$out" || return 1
  for package; do cp "$PROGRAMS/${package##*/}" "$out"; done
}
`

func buildImage(t *testing.T) image {
	dockerfile, err := os.ReadFile(filepath.Join(repository, "Dockerfile"))
	if err != nil {
		t.Fatal(err)
	}
	built, stage, workdir := image{root: t.TempDir()}, t.TempDir(), ""
	for line := range strings.Lines(string(dockerfile)) {
		switch verb, rest, _ := strings.Cut(strings.TrimSpace(line), " "); verb {
		case "FROM":
			built.env = nil
		case "WORKDIR":
			workdir = filepath.Join(stage, rest)
		case "COPY":
			if words := strings.Fields(rest); rest == ". ." {
				copyBuildContext(t, workdir)
			} else if words[0] == "--from=build" {
				mustRun(t, stage, "sh", "-c", `mkdir -p "$1" && cp -r "./$0." "$1"`, words[len(words)-2], filepath.Join(built.root, words[len(words)-1]))
			}
		case "RUN":
			mustRun(t, stage, "env", "PROGRAMS="+filepath.Dir(kvdPath), "bash", "-ec", `mkdir -p "$0"; cd "$0"; `+goStandIn+rest, workdir)
		case "USER":
			built.user = rest
		case "ENV":
			built.env = append(built.env, rest)
		case "ENTRYPOINT":
			if err := yaml.Unmarshal([]byte(rest), &built.entrypoint); err != nil {
				t.Fatal(err)
			}
		}
	}
	mustRun(t, built.root, "chmod", "-R", "a+rX", ".")
	return built
}

// copyBuildContext copies what .dockerignore lets through, given that it begins by leaving out everything.
func copyBuildContext(t *testing.T, to string) {
	rules, err := os.ReadFile(filepath.Join(repository, ".dockerignore"))
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range regexp.MustCompile(`(?m)^(!?)([\w./]+)$`).FindAllStringSubmatch(string(rules), -1) {
		if rule[1] == "!" {
			mustRun(t, repository, "cp", "-r", rule[2], to)
		} else if err := os.RemoveAll(filepath.Join(to, rule[2])); err != nil {
			t.Fatal(err)
		}
	}
}

// kubelet runs pods on the machines of a site.
type kubelet struct {
	site
	image     image
	namespace string
	// secrets has a directory for each secret.
	secrets string
}

// pod is one container on one machine. Its volumes outlive its processes.
type pod struct {
	*kubelet
	name, machine string
	template      podTemplate
	process       *exec.Cmd
}

func (p *pod) container() container { return p.template.Spec.Containers[0] }

func (p *pod) volume(name string) string { return filepath.Join(p.disks, p.name, name) }

// enterContainer runs with mounts of its own, as all that "ip netns exec" starts does. It lends the image
// the system's libraries, since the programs under test may have been built with cgo.
const enterContainer = `root=$0 user=$1; shift
mount --bind "$root" "$root"
mkdir -p "$root/proc"; mount -t proc proc "$root/proc"
for libraries in /lib /lib64; do
  if [ -d $libraries ]; then mkdir -p "$root$libraries"; mount --bind -o ro $libraries "$root$libraries"; fi
done
while [ "$1" != -- ]; do mkdir -p "$root$2"; mount --bind "$1" "$root$2"; shift 2; done; shift
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" "$@"`

// command returns the container's command line, with its variables expanded and its volumes mounted.
func (p *pod) command() *exec.Cmd {
	c, security := p.container(), p.template.Spec.SecurityContext
	line := []string{"sh", "-ec", enterContainer, p.image.root, fmt.Sprint(security.User, ":", security.Group)}
	for _, mount := range c.Mounts {
		mustRun(p.t, ".", "install", "-d", "-m", "2775", "-g", strconv.Itoa(security.Group), p.volume(mount.Name))
		line = append(line, p.volume(mount.Name), mount.Path)
	}
	for _, volume := range p.template.Spec.Volumes {
		install := fmt.Sprintf(`install -m %o -g %d "$0"/* "$1"`, volume.Secret.Mode, security.Group)
		mustRun(p.t, p.secrets, "sh", "-c", install, volume.Secret.Name, p.volume(volume.Name))
	}
	program := p.image.entrypoint
	if c.Command != nil {
		program = c.Command
	}
	line, env := slices.Concat(line, []string{"--"}, program), slices.Clone(p.image.env)
	var references []string
	for _, variable := range c.Env {
		value := map[string]string{"metadata.name": p.name, "metadata.namespace": p.namespace}[variable.From.Field.Path]
		env, references = append(env, variable.Name+"="+value), append(references, "$("+variable.Name+")", value)
	}
	for _, arg := range c.Args {
		line = append(line, strings.NewReplacer(references...).Replace(arg))
	}
	line = p.inside(p.machine, line...)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append(env, "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") // as in the base image
	return cmd
}

// start runs the pod until it is stopped, or the test's end powers its machine off.
func (p *pod) start() {
	log, err := os.OpenFile(filepath.Join(p.disks, p.machine, "heatsink", "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	p.process = p.command()
	p.process.Stdout, p.process.Stderr = log, log
	if err := p.process.Start(); err != nil {
		p.t.Fatal(err)
	}
}

// stop signals the pod's process, and returns its exit code.
func (p *pod) stop(signal os.Signal) int {
	_ = p.process.Process.Signal(signal) // the exit code shows if it had ended by itself
	_ = p.process.Wait()
	return p.process.ProcessState.ExitCode()
}

// probe asks as a kubelet does: by the pod's address, with no token, and without checking the certificate.
func (p *pod) probe(probe httpProbe) (passed bool, body string) {
	ports := p.container().Ports
	port := ports[slices.IndexFunc(ports, func(port containerPort) bool { return port.Name == probe.Get.Port })].Number
	url := fmt.Sprintf("%s://%s:%d%s", strings.ToLower(probe.Get.Scheme), p.machine, port, probe.Get.Path)
	body, err := p.shell(p.disks, "curl -sk --fail-with-body '"+url+"'")
	return err == nil, body
}

func (p *pod) await(what string, probe httpProbe) {
	p.t.Helper()
	eventually(p.t, p.name+" "+what, func() bool {
		passed, _ := p.probe(probe)
		return passed
	})
}
