import grimp
import networkx


def test_no_files_import_each_other_in_a_circle():
    """Imports for types and inside functions count too. The package's own page only loads its names on first use."""
    imports = grimp.build_graph("optiml", cache_dir=None)
    modules = imports.modules - {"optiml"}
    graph = networkx.DiGraph({each: imports.find_modules_directly_imported_by(each) & modules for each in modules})
    assert [sorted(each) for each in networkx.strongly_connected_components(graph) if len(each) > 1] == []
