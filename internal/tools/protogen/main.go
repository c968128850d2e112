// Command protogen compiles the .proto files and writes their Go code, without
// needing protoc. Run it with "go generate ./proto" from the repository's root.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const (
	root   = "../.."
	module = "module=github.com/heatsink-kv/heatsink"
)

// fastPath names the files whose messages get reflection-free marshalling.
var fastPath = []string{"heatsink/v1/routing.proto", "heatsink/peer/v1/disk.proto", "heatsink/peer/v1/op.proto", "heatsink/peer/v1/peer.proto", "heatsink/peer/v1/txn.proto", "heatsink/peer/v1/watch.proto", "heatsink/peer/v1/work.proto"}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	request, err := compile(filepath.Join(root, "proto"))
	if err != nil {
		return err
	}
	all := request.FileToGenerate
	return errors.Join(
		generate(request, "protoc-gen-go", module, all),
		generate(request, "protoc-gen-go-grpc", module, all),
		generate(request, "protoc-gen-go-vtproto", module+",features=size+marshal+unmarshal+unmarshal_unsafe+clone", fastPath),
	)
}

func compile(dir string) (*pluginpb.CodeGeneratorRequest, error) {
	public, _ := fs.Glob(os.DirFS(dir), "heatsink/v1/*.proto")
	peer, _ := fs.Glob(os.DirFS(dir), "heatsink/peer/v1/*.proto")
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: slices.Concat(public, peer)}

	// As with protoc, only the well-known types may come from outside the directory.
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{dir}}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), request.FileToGenerate...)
	if err != nil {
		return nil, err
	}

	// Plugins want each file after those that it imports.
	seen := map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if seen[file.Path()] {
			return
		}
		seen[file.Path()] = true
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	for _, file := range files {
		add(file)
	}
	return request, nil
}

func generate(request *pluginpb.CodeGeneratorRequest, plugin, parameter string, files []string) error {
	request.Parameter, request.FileToGenerate = &parameter, files
	in, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "tool", plugin)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(in), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", plugin, err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(out, &response); err != nil {
		return fmt.Errorf("%s: %w", plugin, err)
	}
	if response.Error != nil {
		return fmt.Errorf("%s: %s", plugin, strings.TrimSpace(response.GetError()))
	}
	for _, file := range response.File {
		path := filepath.Join(root, file.GetName())
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
