package certs

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Folder is a directory that holds a cluster's CA and the certificates that it has signed.
type Folder string

// A stem is the name of a certificate's two files, without .crt and .key.
const authorityStem, adminStem = "ca", "admin"

func nodeStem(host string) string { return "node-" + strings.ReplaceAll(host, ":", "_") }

func (f Folder) files(stem string) Files {
	path := func(name string) string { return filepath.Join(string(f), name) }
	return Files{CA: path(authorityStem + ".crt"), Cert: path(stem + ".crt"), Key: path(stem + ".key")}
}

// Node returns the files of the node on a host.
func (f Folder) Node(host string) Files { return f.files(nodeStem(host)) }

// Admin returns the files of the admin.
func (f Folder) Admin() Files { return f.files(adminStem) }

func (f Folder) lacks(stem string) bool {
	_, noCertificate := os.Lstat(f.files(stem).Cert)
	_, noKey := os.Lstat(f.files(stem).Key)
	return errors.Is(noCertificate, fs.ErrNotExist) && errors.Is(noKey, fs.ErrNotExist)
}

// load returns a key with the certificate that it belongs to. That need not be the first in its file,
// since ca.crt may be a bundle.
func (f Folder) load(stem string) (pair, error) {
	files := f.files(stem)
	certificates, noCertificates := readBundle(files.Cert)
	key, noKey := readPEM(files.Key)
	err := cmp.Or(noCertificates, noKey)
	if err != nil {
		return pair{}, err
	}
	for _, certificate := range certificates {
		var both tls.Certificate
		if both, err = keyPair(files, string(encode(certificateBlock, certificate.Raw)), key); err == nil {
			return pair{certificate, both.PrivateKey.(crypto.Signer)}, nil
		}
	}
	return pair{}, err
}

func (f Folder) save(stem string, p pair) error {
	key, err := x509.MarshalPKCS8PrivateKey(p.key)
	if err != nil {
		return err
	}
	if err := replaceFile(f.files(stem).Key, encode("PRIVATE KEY", key), 0o600); err != nil {
		return err
	}
	return replaceFile(f.files(stem).Cert, encode(certificateBlock, p.certificate.Raw), 0o644)
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// replaceFile writes a file atomically. At no moment is it half written, or has a wider mode than was asked for.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // gone already, if all went well
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
