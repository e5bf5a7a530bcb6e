//go:build java

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

const javaImports = `
	import java.sql.*; import javax.sql.DataSource;
	import org.springframework.aop.framework.ProxyFactory; import org.springframework.stereotype.Service;
	import org.springframework.jdbc.core.JdbcTemplate; import org.springframework.jdbc.datasource.*;
	import org.springframework.transaction.annotation.*; import org.springframework.transaction.interceptor.*;`

func runJavaRecipe(t *testing.T, heading, rest string) {
	s := startLockSites(t, testbed.Options{})
	nested := strings.Replace(lockRecipe(t, heading), "public class", "public static class", 1)
	source := writeRecipe(t, "Recipe.java", javaImports+`public class Recipe {`+nested+rest+`}`)
	path := []string{filepath.Dir(source)}
	for _, jar := range strings.Fields(`postgresql commons-logging aopalliance spring3-core spring3-beans spring3-context
		spring3-aop spring3-expression spring3-jdbc spring3-transaction`) {
		path = append(path, "/usr/share/java/"+jar+".jar")
	}
	classpath := strings.Join(path, ":")
	if output, err := exec.CommandContext(t.Context(), "javac", "--release", "8", "-cp", classpath, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	s.runRecipe(30, func(site testbed.Site) *exec.Cmd {
		url := fmt.Sprintf("jdbc:postgresql://127.0.0.1:%d/%s?user=postgres&password=%s", site.Server.Port, site.Name, site.Server.Password)
		return exec.CommandContext(testbed.Context(t), "java", "-cp", classpath, "-Durl="+url, "Recipe")
	})
}

func TestLockRecipeForJDBC(t *testing.T) {
	runJavaRecipe(t, "Java, with JDBC", `
		public static void main(String[] args) throws SQLException {
			for (int i = 0; i < 10; i++) takeSeat(new DriverManagerDataSource(System.getProperty("url")), "42");
		}`)
}

// The proxy is made by hand and for an interface, as Debian's Spring cannot generate classes.
func TestLockRecipeForSpring(t *testing.T) {
	runJavaRecipe(t, "Spring", `
		public interface Sales { void take(String course); }
		static class Proxied extends Seats implements Sales { Proxied(JdbcTemplate jdbc) { super(jdbc); } }
		public static void main(String[] args) {
			DataSource source = new DriverManagerDataSource(System.getProperty("url"));
			ProxyFactory proxy = new ProxyFactory(new Proxied(new JdbcTemplate(source)));
			proxy.addAdvice(new TransactionInterceptor(new DataSourceTransactionManager(source), new AnnotationTransactionAttributeSource()));
			Sales seats = (Sales) proxy.getProxy();
			for (int i = 0; i < 10; i++) seats.take("42");
		}`)
}
