package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestEveryNumericFlagIsDecimal(t *testing.T) {
	numeric, checked := regexp.MustCompile(`int|float|count`), 0
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !numeric.MatchString(flag.Value.Type()) {
				return
			}
			checked++
			if err := flag.Value.Set("010"); err != nil || flag.Value.String() != "10" {
				t.Errorf("%s --%s 010 gives %s, %v", cmd.CommandPath(), flag.Name, flag.Value, err)
			}
			for _, text := range []string{"0x10", "0x1p4", "0b1", "1_0", "1,5", "NaN"} {
				if flag.Value.Set(text) == nil {
					t.Errorf("%s --%s %s gives %s", cmd.CommandPath(), flag.Name, text, flag.Value)
				}
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	if check(shell{}.app().rootCommand()); checked == 0 {
		t.Error("no flag was checked")
	}
}

func TestATokenFileIsReadHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for _, saved := range []string{"ab", "\ufeffab\r\n", "\xff\xfea\x00b\x00\r\x00\n\x00"} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if loaded, err := (credentialFlags{tokenFile: path}).load(); loaded.Source.Secret() != "ab" || err != nil {
			t.Errorf("%q gives %q, %v", saved, loaded.Source.Secret(), err)
		}
	}
}
